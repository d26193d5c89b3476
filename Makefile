# Builds the programs into build/bin. mk/check.mk has the tests and linters, and mk/install.mk the packages.
#
#   VARIANT=asan|tsan|fuzz   an instrumented build, in build/VARIANT
#   WERROR=yes|no            whether warnings are errors; yes for the tests and for instrumented builds
#   CHECK_PACKAGES=no        for libraries that do not come from the distribution's packages
#
# CC, CPPFLAGS, CFLAGS and LDFLAGS are left for the user to set, on the command line or in the environment.

VARIANT ?=
OUT := build$(if $(VARIANT),/$(VARIANT))

WARNINGS := -Wall -Wextra -Wshadow -Wstrict-prototypes -Wmissing-prototypes -Wformat=2 -Wvla -Wno-missing-field-initializers
STRICT := -Wconversion
override CPPFLAGS := -I. -D_GNU_SOURCE $(CPPFLAGS)
CFLAGS ?= -O2 -g
# A compiler's own _FORTIFY_SOURCE would hide calls from the sanitizers.
INSTRUMENTED := -O1 -U_FORTIFY_SOURCE -DBLKD_TESTING
FLAGS_asan := $(INSTRUMENTED) -fsanitize=address,undefined -fno-sanitize-recover=all
FLAGS_tsan := $(INSTRUMENTED) -fsanitize=thread -Wno-tsan
FLAGS_fuzz := $(INSTRUMENTED) -fsanitize=address,undefined,fuzzer-no-link -fno-sanitize-recover=all
ifeq ($(VARIANT),fuzz)
CC := clang
endif

# $(call hardening,FLAGS): the hardening flags to add to FLAGS. _FORTIFY_SOURCE is added only if FLAGS
# optimise, and neither they nor the compiler have chosen a level of it.
hardening = -fstack-protector-strong $(shell echo __OPTIMIZE__ _FORTIFY_SOURCE | \
	$(CC) $(CPPFLAGS) $(1) -E -P -x c - 2>/dev/null | grep -qx '1 _FORTIFY_SOURCE' && echo -D_FORTIFY_SOURCE=2)
HARDENING := $(if $(VARIANT),,$(call hardening,$(CFLAGS)))

export WERROR ?= $(if $(VARIANT)$(filter test test-long fuzz,$(MAKECMDGOALS)),yes,no)
ifeq ($(WERROR),yes)
WARNINGS += -Werror
endif

ALL_CFLAGS = -std=gnu11 -pthread -fno-omit-frame-pointer $(WARNINGS) $(HARDENING) $(CFLAGS) $(FLAGS_$(VARIANT))
LDLIBS := -Wl,--as-needed -lrocksdb -luring -laio -lcurl -lzstd -lmicrohttpd \
	-lssl -lcrypto -lxxhash -ljansson -lexpat -linih -lseccomp -larchive -lext2fs -lcom_err -lm

sources = $(sort $(shell find $(1) -name '*.c' 2>/dev/null))
objects = $(patsubst %.c,$(OUT)/obj/%.o,$(1))
library = $(foreach name,$(1),$(OUT)/lib/$(name).a)
# $(call compile,FLAGS): an object that is built without -Werror gets a .lax file beside it, so that a later
# build with WERROR=yes compiles it again.
compile = echo "CC $<" && mkdir -p $(@D) && $(CC) $(CPPFLAGS) $(1) -MMD -MP -c -o $@ $< && \
	$(if $(filter yes,$(WERROR)),rm -f,touch) $@.lax
LINK = mkdir -p $(@D) && $(CC) $(ALL_CFLAGS) $(LDFLAGS) -o $@ $(filter %.o,$^) \
	-Wl,--start-group $(filter %.a,$^) -Wl,--end-group $(LDLIBS)

# $(call archive,NAME,FOLDER): a library of everything in FOLDER but its main.c.
define archive
$(call library,$(1)): $(call objects,$(filter-out %/main.c,$(call sources,$(2))))
	@mkdir -p $$(@D) && rm -f $$@ && $$(AR) rcsP $$@ $$^
ARCHIVES += $(1)
endef

# $(call program,NAME,FOLDER,ARCHIVES): FOLDER's code, linked with the folders that it may include.
define program
$(call archive,$(1),$(2))
ifneq ($(wildcard $(2)/main.c),)
$(OUT)/bin/$(1): $(call objects,$(2)/main.c) $(call library,$(1) $(3))
	@echo "LD $$@" && $$(LINK)
PROGRAMS += $(OUT)/bin/$(1)
endif
endef

.DEFAULT_GOAL := all
$(foreach folder,base client vhost cache objstore,$(eval $(call archive,$(folder),$(folder))))
$(eval $(call program,blkd,blkd,vhost cache objstore client base))
$(eval $(call program,blkctl,tools/blkctl,client base))
$(eval $(call program,blkbench,tools/blkbench,vhost base))

deps:
	@tools/setup/packages.sh build

build/packages.ok: | $(filter deps,$(MAKECMDGOALS))
	@[ '$(CHECK_PACKAGES)' = no ] || tools/setup/packages.sh --check build
	@mkdir -p $(@D) && touch $@

$(OUT)/obj/%_avx2.o: ALL_CFLAGS += -mavx2
# Fibers switch stacks but not the CPU's shadow stacks, so those must stay off. They do if even one object
# lacks the property that allows them. Newer gcc combines the values of -fcf-protection, and "none" clears the
# earlier ones.
$(OUT)/obj/base/stack.o: ALL_CFLAGS += -fcf-protection=none -fcf-protection=branch -fno-lto

$(OUT)/obj/%.o: %.c | build/packages.ok
	@$(call compile,$(ALL_CFLAGS) $(STRICT))

ifeq ($(WERROR),yes)
$(basename $(shell find $(OUT)/obj -name '*.lax' 2>/dev/null)): always
endif

include $(sort $(wildcard mk/*.mk))
-include $(shell find $(OUT)/obj -name '*.d' 2>/dev/null)

.PHONY: all always clean deps
.SECONDARY:
.DELETE_ON_ERROR:

all: $(PROGRAMS)

clean:
	rm -rf build
