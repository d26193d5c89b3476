# Builds the simulator: the node's logic, linked with the fakes in tests/sim in place of the real loop, disk,
# RocksDB, store and vhost server. `simulate` is built like any test. `simulate_many` has the coverage points
# and planted bugs but no sanitizer, which makes it fast enough for many histories.

SIM_SOURCES := $(wildcard tests/sim/*.c) tests/base/loop_contract.c tests/cache/contract.c tests/objstore/contract.c
# The files that use the hooks of base/check.h are compiled again with BLKD_TESTING.
SIM_INSTRUMENTED := $(patsubst %.c,$(OUT)/obj/instrumented/%.o,tests/sim/simulate.c base/check.c base/grace.c \
	$(shell grep -rlE 'COVER|PLANTED|ONE_TIME_IN|PREEMPT' --include='*.c' cache blkd objstore | grep -v '^blkd/\(api\|daemon\|fleet\)/'))
SIM_LIBRARIES := $(call library,blkd cache objstore client base)
EXTRA_TESTS += tests/sim/simulate tests/sim/simulate_many
EXTRA_LONG_TESTS += tests/sim/simulate_many
RELEASE_ONLY += tests/sim/simulate_many
# The number of histories, and the first seed. `simulate` starts above the seeds that `simulate_many` runs.
ARGS_simulate := 100 1000001
ARGS_simulate_many := 2000
LONG_ARGS_simulate_many := 200000

$(OUT)/obj/instrumented/%.o: %.c
	@$(call compile,$(ALL_CFLAGS) -DBLKD_TESTING)

$(OUT)/tests/sim/simulate: $(call objects,$(SIM_SOURCES)) $(SIM_LIBRARIES)
	@echo "LD $@" && $(LINK) -lcmocka

$(OUT)/tests/sim/simulate_many: $(SIM_INSTRUMENTED) $(call objects,$(filter-out %/simulate.c,$(SIM_SOURCES))) \
		$(SIM_LIBRARIES)
	@echo "LD $@" && $(LINK) -lcmocka -Wl,--wrap=ZSTD_compressCCtx,--wrap=madvise
ASAN_ONLY += tests/volume/%
