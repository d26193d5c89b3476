# The decompressors of `blkctl import`, and its tests.

LDLIBS += -lz -llzma -lbz2

ASAN_ONLY += tests/images/%
