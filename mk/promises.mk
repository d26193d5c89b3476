# The tests of promises and lineages start many daemons, so only the busiest run under TSan too.

ASAN_ONLY += $(filter-out %/test_busy %/test_threads %/test_handover,$(basename $(wildcard tests/promises/test_*.c tests/lineage/test_*.c)))
