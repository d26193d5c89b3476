# The simulator: the node's logic, linked with the fakes in tests/sim in place of the real seams. The
# instrumented build has the planted bugs and the marks; the plain one is fast enough for many histories.

SIM_OBJECTS := $(call objects,$(wildcard tests/sim/*.c) tests/base/loop_contract.c tests/cache/contract.c \
	tests/objstore/contract.c)
EXTRA_TESTS += tests/sim/simulate tests/sim/simulate_many
EXTRA_LONG_TESTS += tests/sim/simulate_many
RELEASE_ONLY += tests/sim/simulate_many
ARGS_simulate := 50 100001
ARGS_simulate_many := 2000
LONG_ARGS_simulate_many := 200000

$(OUT)/tests/sim/simulate $(OUT)/tests/sim/simulate_many: $(SIM_OBJECTS) $(call library,blkd cache objstore base)
	@echo "LD $@" && $(LINK) -lcmocka
