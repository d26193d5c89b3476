# The decompressors of `blkctl import`, and its tests.

LDLIBS += -lz -llzma -lbz2

# test_containers runs under the sanitizers. fuzz_images takes the parsers of test_cuts through them.
ASAN_ONLY += tests/images/%
RELEASE_ONLY += tests/images/test_bases tests/images/test_cuts tests/images/test_registry
