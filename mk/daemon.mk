# The daemon as it is installed and supervised.

ASAN_ONLY += tests/daemon/%
