# The long tests of deduplication boot real guests, and run the first release.
NEEDS_dedup = $(if $(LONG),$(NEEDS_guest) $(NEEDS_compat))
ASAN_ONLY += tests/dedup/%
# It may run under nested emulation, where the sanitizers are too slow.
RELEASE_ONLY += tests/dedup/long_memory
