# Tests and linters. In any folder of tests/, test_*.c is a program of `make test`, long_*.c one of
# `make test-long` and bench_*.c one of `make bench`; the folder's other files are linked as needed.

TEST_FOLDERS := $(filter-out tests/fuzz tests/sim,$(patsubst %/,%,$(wildcard tests/*/)))
TEST_SOURCES := $(foreach folder,$(TEST_FOLDERS),$(wildcard $(folder)/*.c))
named = $(foreach file,$(TEST_SOURCES),$(if $(filter $(1)_%,$(notdir $(file))),$(file)))
TESTS := $(patsubst %.c,$(OUT)/%,$(call named,test))
LONG_TESTS := $(patsubst %.c,$(OUT)/%,$(call named,long))
BENCHES := $(patsubst %.c,$(OUT)/%,$(call named,bench))
SUPPORT := $(filter-out $(call named,test) $(call named,long) $(call named,bench),$(TEST_SOURCES))
JOBS := -j$(shell nproc)

$(OUT)/obj/tests/%.o: STRICT :=

$(OUT)/lib/support.a: $(call objects,$(SUPPORT))
	@mkdir -p $(@D) && rm -f $@ && $(AR) rcsP $@ $^

.SECONDEXPANSION:
$(TESTS) $(LONG_TESTS) $(BENCHES): $(OUT)/%: $(OUT)/obj/%.o $(OUT)/lib/support.a $$(call library,$$(ARCHIVES))
	@echo "LD $@" && $(LINK) -lcmocka

C_FILES = $(shell find base vhost cache objstore blkd tools vmm-shim tests docs -name '*.[ch]' 2>/dev/null)
SHELL_FILES = $(wildcard .ci/run) $(shell find tools tests docs vmm-shim -name '*.sh' 2>/dev/null)

build/tidy/%.ok: %.c .clang-tidy
	@mkdir -p $(@D) && clang-tidy --quiet $< -- $(CPPFLAGS) -std=gnu11 -DBLKD_TESTING \
		-Xclang -analyzer-config -Xclang mode=shallow >$@.log 2>&1 || { cat $@.log; false; }
	@touch $@

.PHONY: test-programs format lint

test-programs: $$(PROGRAMS) $$(TESTS)

format:
	@clang-format -i $(C_FILES)

lint: $(patsubst %.c,build/tidy/%.ok,$(filter %.c,$(C_FILES)))
	@clang-format --dry-run --Werror $(C_FILES)
	@$(if $(SHELL_FILES),shellcheck $(SHELL_FILES))
