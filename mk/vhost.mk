$(OUT)/obj/tests/vhost/%.o: WARNINGS += -Wno-missing-field-initializers

# A real guest is slow under emulation, and the other tests give the back end's threads to TSan.
NEEDS_vhost = $(NEEDS_guest)
ASAN_ONLY += tests/vhost/test_qemu tests/vhost/test_blkbench tests/vhost/test_restart
