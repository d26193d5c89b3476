# Build rules and settings for the tests of vhost/.

$(OUT)/obj/tests/vhost/%.o: WARNINGS += -Wno-missing-field-initializers

# A real guest is slow under emulation, so these skip TSan. The other tests cover the back end with it.
NEEDS_vhost = $(NEEDS_guest)
ASAN_ONLY += tests/vhost/test_qemu tests/vhost/test_blkbench tests/vhost/test_restart tests/vhost/test_device_state
# Sanitizers would count their own memory.
RELEASE_ONLY += tests/vhost/test_budget

# For tests/guest: an EFI application (subsystem 10), and an initramfs for User Mode Linux.
NEEDS_guest += build/guest/large.efi build/guest/uml.cpio

build/guest/large.efi: tests/guest/efi/main.c tests/guest/efi/payload.h
	@mkdir -p $(@D) && clang --target=x86_64-windows-gnu -ffreestanding -mno-red-zone -O2 -I. -c -o $@.o $<
	@ld -m i386pep --subsystem 10 -e efi_main -s -o $@ $@.o && rm $@.o

UML_MODULES := /usr/lib/uml/modules

build/guest/uml.cpio: tests/guest/init.sh tools/setup/initramfs.sh $(wildcard $(UML_MODULES)/*/modules.dep)
	@mkdir -p build/guest/uml/lib && ln -sfn $(UML_MODULES) build/guest/uml/lib/modules
	@tools/setup/initramfs.sh $@ build/guest/uml $< virtio_blk
