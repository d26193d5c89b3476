# The tests of the daemon under a supervisor, and of its example files.

$(OUT)/tests/daemon/%: LDLIBS += -lyaml
ASAN_ONLY += tests/daemon/%
