# Builds the nbdkit plugin, which `blkctl nbd` looks for in ../libexec/blkd.

NBD_PLUGIN := $(OUT)/libexec/blkd/nbdkit-blkd-plugin.so
NBD_SOURCES := $(call sources,tools/nbd) $(patsubst %,vhost/%.c,driver driver_ring front protocol) \
	$(patsubst %,client/%.c,attachment client control curl disk extents names node_url) \
	$(patsubst %,base/%.c,check diag err loop mem net units wire)
# nbdkit can load UBSan's library with the plugin. Those of ASan and TSan would have to be there from its start.
NBD_SANITIZE := $(if $(VARIANT),-fsanitize=undefined -fno-sanitize-recover=all)
NBD_CFLAGS = -std=gnu11 -pthread $(WARNINGS) $(HARDENING) $(CFLAGS) $(NBD_SANITIZE) -fPIC -fvisibility=hidden \
	-ffunction-sections

$(OUT)/obj/pic/%.o: %.c | build/packages.ok
	@$(call compile,$(NBD_CFLAGS) $(STRICT))

$(NBD_PLUGIN): $(NBD_SOURCES:%.c=$(OUT)/obj/pic/%.o)
	@echo "LD $@" && mkdir -p $(@D) && $(CC) $(NBD_CFLAGS) $(LDFLAGS) -shared -Wl,--gc-sections -o $@ $^ -lcurl -ljansson -lm

all: $(NBD_PLUGIN)

$(OUT)/tests/nbd/%: LDLIBS += -lnbd
NEEDS_nbd := $(NBD_PLUGIN)
ASAN_ONLY += tests/nbd/%
