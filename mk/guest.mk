# Downloads Debian's kernels, builds the initramfs images for the tests' guests, and runs the demo.

# The flavour is cloud or generic. The lock lets two build variants run at once.
build/kernel/%/vmlinuz:
	@mkdir -p $(@D) && flock $(@D) sh -c '[ -e $@ ] || tools/setup/kernel.sh $* $(@D)'

GUEST_KERNEL := build/kernel/cloud/vmlinuz
GUEST_MODULES := virtio_pci virtio_blk ext4
# $(call initramfs,PROGRAMS): for a rule whose first prerequisite is the init script.
initramfs = tools/setup/initramfs.sh $@ $(dir $(GUEST_KERNEL)) $< '$(GUEST_MODULES)' $(1)

build/guest/plain.cpio: tests/guest/init.sh tools/setup/initramfs.sh $(GUEST_KERNEL)
	@$(call initramfs)

build/guest/fio.cpio: tests/guest/init.sh tools/setup/initramfs.sh $(GUEST_KERNEL)
	@$(call initramfs,fio)

build/guest/kvm.cpio: GUEST_KERNEL := build/kernel/generic/vmlinuz
build/guest/kvm.cpio: GUEST_MODULES := virtio_pci 9pnet_virtio 9p kvm_amd tun virtio_net
build/guest/kvm.cpio: tests/guest/init.sh tools/setup/initramfs.sh build/kernel/generic/vmlinuz
	@$(call initramfs)

NEEDS_guest := build/guest/plain.cpio build/guest/fio.cpio build/guest/demo.cpio

build/guest/demo.cpio: GUEST_MODULES += virtio_mmio
build/guest/demo.cpio: tools/demo/init.sh tools/setup/initramfs.sh $(GUEST_KERNEL)
	@$(call initramfs)

.PHONY: demo

demo:
	@tools/setup/packages.sh build guest
	+@$(SUBMAKE) $(JOBS) $(OUT)/bin/blkd $(OUT)/bin/blkctl $(OUT)/bin/blkvm build/guest/demo.cpio
	@tools/demo/demo.sh $(OUT)/bin $(GUEST_KERNEL) build/guest/demo.cpio
