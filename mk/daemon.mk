# The tests of the daemon under a supervisor, and of its example files.

$(OUT)/tests/daemon/%: LDLIBS += -lyaml
NEEDS_daemon = build/guest/plain.cpio
ASAN_ONLY += tests/daemon/%
