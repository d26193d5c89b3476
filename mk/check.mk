# Tests, linters, fuzzers and benchmarks; docs/contributing.md describes the commands.
#
# In any folder of tests/, test_*.c is a program of `make test`, long_*.c one of `make test-long` and
# bench_*.c one of `make bench`; the other files are linked as needed. Any mk/*.mk may add to these:
#
#   EXTRA_TESTS, EXTRA_LONG_TESTS   programs below $(OUT) that have rules of their own; exit 0 passes
#   ASAN_ONLY, RELEASE_ONLY         patterns of programs that run in that build alone, not in asan and tsan
#   ARGS_name, LONG_ARGS_name       a program's arguments in `make test` and in `make test-long`
#   NEEDS_folder                    files that the programs of tests/folder need when they run

ASAN_ONLY += tests/rig/% tests/guest/% tests/vmm-shim/% tests/sim/% %/test_powerfs %/test_wire %/test_text %/test_file
ASAN_ONLY += %/test_refusals %/test_costs
# Under TSan one scenario is enough, because test_power covers the other I/O engine and the other store.
ARGS_test_model := $(if $(filter tsan,$(VARIANT)),aio_on_s3)

TEST_FOLDERS := $(filter-out tests/sim,$(patsubst %/,%,$(wildcard tests/*/)))
TEST_SOURCES := $(foreach folder,$(TEST_FOLDERS),$(wildcard $(folder)/*.c))
named = $(foreach file,$(TEST_SOURCES),$(if $(filter $(1:=_%),$(notdir $(file))),$(file)))
TESTS := $(patsubst %.c,$(OUT)/%,$(call named,test))
LONG_TESTS := $(patsubst %.c,$(OUT)/%,$(call named,long))
BENCHES := $(patsubst %.c,$(OUT)/%,$(call named,bench))
FUZZERS := $(patsubst %.c,$(OUT)/%,$(call named,fuzz))
SUPPORT := $(filter-out $(call named,test long bench fuzz),$(TEST_SOURCES))
JOBS := -j$(shell nproc)
# One job more than there are cores, because many tests spend their time waiting.
TEST_JOBS := -j$(shell expr $$(nproc) + 1)
SUBMAKE = $(MAKE) -s --no-print-directory
needs = $(NEEDS_$(notdir $(patsubst %/,%,$(dir $(1)))))

.PHONY: setup test test-long test-programs fuzz bench format lint
.SECONDEXPANSION:

# Building

$(OUT)/obj/tests/%.o: STRICT :=

$(OUT)/lib/support.a: $(call objects,$(SUPPORT))
	@mkdir -p $(@D) && rm -f $@ && $(AR) rcsP $@ $^

$(TESTS) $(LONG_TESTS) $(BENCHES) $(FUZZERS): $(OUT)/%: $(OUT)/obj/%.o $(OUT)/lib/support.a \
		$$(call library,$$(ARCHIVES))
	@echo "LD $@" && $(LINK) -lcmocka -lfuse3 -lyaml $(if $(filter $@,$(FUZZERS)),-fsanitize=fuzzer)

test-programs: $$(PROGRAMS) $$(TESTS) $$(EXTRA_TESTS)

setup:
	@tools/setup/packages.sh build guest test
	@tools/setup/conda.sh build/tools minio:minio-server garage:garage
	@tools/setup/unpack.sh build/tools promtool prometheus
	@tools/setup/unpack.sh build/tools docker-registry docker-registry

# Linting

C_FILES = $(shell find base client vhost cache objstore blkd tools vmm-shim tests docs -name '*.[ch]' 2>/dev/null)
SHELL_FILES = .ci/run $(shell find tools tests docs vmm-shim -name '*.sh' 2>/dev/null)

build/tidy/%.ok: %.c .clang-tidy
	@mkdir -p $(@D) && clang-tidy --quiet $< -- $(CPPFLAGS) -std=gnu11 -DBLKD_TESTING $(if $(filter %_avx2,$*),-mavx2) \
		-Xclang -analyzer-config -Xclang mode=shallow >$@.log 2>&1 || { cat $@.log; false; }
	@touch $@

format:
	@clang-format -i $(C_FILES)

lint: $(patsubst %.c,build/tidy/%.ok,$(filter %.c,$(C_FILES)))
	@clang-format --dry-run --Werror $(C_FILES)
	@shellcheck $(SHELL_FILES)
	@tests/includes.sh
	@tests/doc_names.sh

# Running. Each run is a target, so that tests and compilers share the cores. A sub-make for each variant
# first lists the results that it is expected to produce. A result that is missing at the end means that its
# test did not build, which counts as a failure.

RESULTS := build/results
# The longest tests are in the release build, so that begins first.
ALL_VARIANTS := release asan tsan fuzz
THIS_VARIANT := $(or $(VARIANT),release)
THESE_RESULTS := $(RESULTS)/$(THIS_VARIANT)
# The limit for one test program. The longest one boots guests under emulation, and takes up to twelve minutes
# if other work has half of the cores.
LIMIT_S := $(if $(LONG),14400,1800)

candidates = $(patsubst $(OUT)/%,%,$(if $(LONG),$(LONG_TESTS) $(EXTRA_LONG_TESTS),$(EXTRA_TESTS) $(TESTS)))
checks_asan = $(filter-out $(RELEASE_ONLY),$(candidates))
checks_tsan = $(if $(LONG),,$(filter-out $(ASAN_ONLY),$(checks_asan)))
checks_fuzz = $(if $(LONG),,$(FUZZERS:$(OUT)/%=%))
checks_release = $(filter $(RELEASE_ONLY),$(candidates)) $(if $(LONG),,lint build)
chosen = $(foreach name,$(1),$(if $(findstring $(or $(ONLY),$(name)),$(name)),$(name)))
owed = $(patsubst %,$(THESE_RESULTS)/%.result,$(call chosen,$(checks_$(THIS_VARIANT))))

# $(call fuzz_args,NAME): new inputs go to build/corpus; tests/fuzz may hold seeds and a dictionary.
fuzz_args = -artifact_prefix=build/corpus/$(1)- $(addprefix -dict=,$(wildcard tests/fuzz/$(1).dict)) \
	$(wildcard tests/fuzz/corpus/$(1))

RUN_ONE = TSAN_OPTIONS='halt_on_error=1 suppressions=tests/rig/tsan.supp' UBSAN_OPTIONS=print_stacktrace=1 \
	tests/run.sh one $@ $(LIMIT_S)

$(THESE_RESULTS)/%.result: $(OUT)/% $$(PROGRAMS) $$(call needs,$$*)
	@$(RUN_ONE) $< $($(if $(LONG),LONG_)ARGS_$(notdir $*))

$(RESULTS)/fuzz/tests/fuzz/%.result: $(OUT)/tests/fuzz/%
	@mkdir -p build/corpus && $(RUN_ONE) sh -c 'exec "$$0" "$$TMPDIR" "$$@"' $< \
		-seed=1 -runs=100000 -max_total_time=4 $(call fuzz_args,$*)

$(RESULTS)/release/lint.result: lint
	@$(RUN_ONE) true

$(RESULTS)/release/build.result: all $(BENCHES) $(LONG_TESTS:$(OUT)/%=$(OUT)/obj/%.o)
	@$(RUN_ONE) true

.PHONY: owed-list owed-results $(ALL_VARIANTS:%=results-%)

owed-list:
	@echo $(owed) >$(THESE_RESULTS).expected

owed-results: $$(owed)

$(ALL_VARIANTS:%=results-%): results-%:
	+@$(SUBMAKE) VARIANT=$(filter-out release,$*) owed-results

test test-long: setup
	@rm -rf $(RESULTS) && mkdir -p $(RESULTS)
	+@for variant in $(ALL_VARIANTS); do \
		$(SUBMAKE) VARIANT=$${variant#release} LONG=$(filter test-long,$@) owed-list || exit; done
	+@$(SUBMAKE) -k $(TEST_JOBS) LONG=$(filter test-long,$@) $(ALL_VARIANTS:%=results-%) | \
		grep --line-buffered -vE '^(CC|LD) ' || true
	@tests/run.sh sum $(RESULTS)

FUZZ_SECONDS ?= 60
fuzz_names = $(notdir $(filter %/fuzz_$(FUZZ:fuzz_%=%),$(FUZZERS)) $(if $(FUZZ),,$(FUZZERS)))

fuzz: setup
	$(if $(fuzz_names),,$(error tests/fuzz has no target "$(FUZZ)"))
	+@$(SUBMAKE) $(JOBS) VARIANT=fuzz $(fuzz_names:%=build/fuzz/tests/fuzz/%)
	@set -e; $(foreach name,$(fuzz_names),mkdir -p build/corpus/$(name); build/fuzz/tests/fuzz/$(name) \
		build/corpus/$(name) -max_total_time=$(FUZZ_SECONDS) $(call fuzz_args,$(name)) $(ARGS);)

benches = $(patsubst $(OUT)/%,build/%,$(if $(BENCH),$(filter %/bench_$(BENCH:bench_%=%),$(BENCHES)),$(BENCHES)))

bench: setup
	$(if $(benches),,$(error there is no benchmark "$(BENCH)"; there are: $(notdir $(BENCHES))))
	+@$(SUBMAKE) $(JOBS) VARIANT= all $(benches) $(foreach bench,$(benches),$(call needs,$(bench)))
	@set -e; $(foreach bench,$(benches),$(bench) $(ARGS);)
