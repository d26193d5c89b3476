# A copy adds no thread but those of a second store, which the tests of objstore run under TSan.
ASAN_ONLY += tests/copy/%
