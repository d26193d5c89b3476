# The decompressors of `blkctl import`, and its tests.

LDLIBS += -lz -llzma -lbz2

# Those with bad input run under the sanitizers.
ASAN_ONLY += tests/images/%
RELEASE_ONLY += tests/images/test_bases tests/images/test_registry
