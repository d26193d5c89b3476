# The long tests of deduplication boot real guests, and run the first release.
NEEDS_dedup = $(if $(LONG),$(NEEDS_guest) $(NEEDS_compat))
ASAN_ONLY += tests/dedup/%
