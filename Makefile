# Builds the programs into build/bin. mk/check.mk has the tests and linters, and mk/install.mk the packages.
#
#   VARIANT=asan|tsan|fuzz   an instrumented build, in build/VARIANT
#   CHECK_PACKAGES=no        for libraries that do not come from Debian's packages

VARIANT ?=
OUT := build$(if $(VARIANT),/$(VARIANT))

WARNINGS := -Wall -Wextra -Wshadow -Wstrict-prototypes -Wmissing-prototypes -Wformat=2 -Wvla -Wno-missing-field-initializers -Werror
STRICT := -Wconversion
CPPFLAGS += -I. -D_GNU_SOURCE
CFLAGS ?= -O2 -g
FLAGS_ := -fstack-protector-strong -D_FORTIFY_SOURCE=2
FLAGS_asan := -O1 -fsanitize=address,undefined -fno-sanitize-recover=all -DBLKD_TESTING
FLAGS_tsan := -O1 -fsanitize=thread -Wno-tsan -DBLKD_TESTING
FLAGS_fuzz := -O1 -fsanitize=address,undefined,fuzzer-no-link -fno-sanitize-recover=all -DBLKD_TESTING
ifeq ($(VARIANT),fuzz)
CC := clang
endif
ALL_CFLAGS = -std=gnu11 -pthread -fno-omit-frame-pointer $(WARNINGS) $(CFLAGS) $(FLAGS_$(VARIANT))
LDLIBS := -Wl,--as-needed -lrocksdb -luring -laio -lcurl -lzstd -lmicrohttpd \
	-lssl -lcrypto -lxxhash -ljansson -lexpat -linih -lseccomp -lm

sources = $(sort $(shell find $(1) -name '*.c' 2>/dev/null))
objects = $(patsubst %.c,$(OUT)/obj/%.o,$(1))
library = $(foreach name,$(1),$(OUT)/lib/$(name).a)
LINK = mkdir -p $(@D) && $(CC) $(ALL_CFLAGS) $(LDFLAGS) -o $@ $(filter %.o,$^) \
	-Wl,--start-group $(filter %.a,$^) -Wl,--end-group $(LDLIBS)

# $(call archive,NAME,FOLDER): everything in FOLDER but its main.c.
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
$(foreach folder,base vhost cache objstore,$(eval $(call archive,$(folder),$(folder))))
$(eval $(call program,blkd,blkd,vhost cache objstore base))
$(eval $(call program,blkctl,tools/blkctl,base))
$(eval $(call program,blkbench,tools/blkbench,vhost base))

deps:
	@tools/setup/packages.sh build

build/packages.ok:
	@[ '$(CHECK_PACKAGES)' = no ] || tools/setup/packages.sh --check build
	@mkdir -p $(@D) && touch $@

$(OUT)/obj/%_avx2.o: ALL_CFLAGS += -mavx2

$(OUT)/obj/%.o: %.c | build/packages.ok
	@echo "CC $<" && mkdir -p $(@D) && $(CC) $(CPPFLAGS) $(ALL_CFLAGS) $(STRICT) -MMD -MP -c -o $@ $<

include $(sort $(wildcard mk/*.mk))
-include $(shell find $(OUT)/obj -name '*.d' 2>/dev/null)

.PHONY: all clean deps
.SECONDARY:
.DELETE_ON_ERROR:

all: $(PROGRAMS)

clean:
	rm -rf build
