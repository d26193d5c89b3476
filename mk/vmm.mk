# Builds blkvm, and the agent and scripts that `blkvm setup` needs in ../libexec/blkvm.

$(eval $(call program,blkvm,vmm-shim,vhost client base))

# The agent is static, so it is built without sanitizers in every variant.
AGENT_SOURCES := $(call sources,vmm-shim/agent vmm-shim/channel) \
	$(patsubst %,client/%.c,image_config partitions signature sniff) \
	$(patsubst %,base/%.c,check diag err file mem units wire)
BLKVM_LIBEXEC := $(addprefix $(OUT)/libexec/blkvm/,agent guest-image.sh kernel.sh initramfs.sh apt.sh)

# The user's CFLAGS are left out, as they may enable CPU features that a guest does not have.
$(OUT)/obj/static/%.o: %.c | build/packages.ok
	@$(call compile,-std=gnu11 $(WARNINGS) $(STRICT) -O2 $(call hardening,-O2))

$(OUT)/libexec/blkvm/agent: $(AGENT_SOURCES:%.c=$(OUT)/obj/static/%.o)
	@echo "LD $@" && mkdir -p $(@D) && $(CC) -static -s -o $@ $^

$(OUT)/libexec/blkvm/%.sh: vmm-shim/%.sh
	@install -D $< $@

$(OUT)/libexec/blkvm/%.sh: tools/setup/%.sh
	@install -D $< $@

$(OUT)/bin/blkvm: | $(BLKVM_LIBEXEC)
all: $(BLKVM_LIBEXEC)

# Runs `blkvm setup` on a kernel that is downloaded already. The stem is cloud or generic.
$(OUT)/blkvm-guest/%/initrd.cpio: build/kernel/%/vmlinuz $(BLKVM_LIBEXEC) | $(OUT)/bin/blkvm
	@mkdir -p $(@D) && ln -sfr $< $(<D)/lib $(@D)
	@$(OUT)/bin/blkvm setup --keep-kernel --dir $(@D) >/dev/null

NEEDS_vmm-shim := build/guest/kvm.cpio build/guest/fio.cpio $(OUT)/blkvm-guest/cloud/initrd.cpio $(OUT)/blkvm-guest/generic/initrd.cpio
# These may run under nested emulation, where a sanitizer's start-up alone takes seconds.
RELEASE_ONLY += tests/vmm-shim/test_kvm tests/vmm-shim/test_snapshots tests/vmm-shim/test_vcpus tests/vmm-shim/long_%
$(RESULTS)/release/tests/vmm-shim/long_roots.result: build/package/debian.img
