# The tests of ls, cat, cp and diff --files.

ASAN_ONLY += tests/files/%
# Sanitizers would count their own memory and time against the limits.
RELEASE_ONLY += tests/files/long_limits
# These are slow under ASan, and the fuzzers check their parsers with it.
RELEASE_ONLY += tests/files/test_fetching tests/files/test_partitions

NEEDS_files = $(if $(LONG),build/guest/plain.cpio)
