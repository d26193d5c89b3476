# The tests of the daemon under a supervisor, and of its example files.

NEEDS_daemon = build/guest/plain.cpio $(if $(LONG),build/guest/kvm.cpio)
ASAN_ONLY += tests/daemon/%
# The sanitizers are too slow under emulation.
RELEASE_ONLY += tests/daemon/long_check
