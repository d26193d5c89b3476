# The tests of ls, cat, cp and diff --files.

# The threads in blkctl are all that TSan could check here, and test_fetching has those.
ASAN_ONLY += $(filter-out %/test_fetching,$(basename $(wildcard tests/files/test_*.c)))
# Sanitizers would count their own memory and time against the limits.
RELEASE_ONLY += tests/files/long_limits

NEEDS_files = $(if $(LONG),build/guest/plain.cpio)
