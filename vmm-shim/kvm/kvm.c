/* Wraps the ioctls of /dev/kvm and of a VM. */
#include "vmm-shim/kvm/kvm.h"

#include <fcntl.h>
#include <linux/kvm.h>
#include <string.h>
#include <sys/ioctl.h>

#include "base/mem.h"
#include "base/proc.h"
#include "base/units.h"
#include "vmm-shim/kvm/layout.h"

/* Some hosts have a /dev/kvm that emulates every instruction, so slowly that a boot looks like a hang. */
static bool cpu_lacks_virtualisation(void)
{
	const char *flag = proc_virtualisation_flag();

	return flag && !*flag;
}

static int open_device(struct kvm *kvm, struct err *err)
{
	static const struct {
		long number;
		const char *name;
	} needed[] = {
		{ KVM_CAP_IRQCHIP, "interrupt controllers" },
		{ KVM_CAP_IRQFD, "irqfd" },
		{ KVM_CAP_IOEVENTFD, "ioeventfd" },
		{ KVM_CAP_READONLY_MEM, "read-only memory" },
		{ KVM_CAP_IMMEDIATE_EXIT, "immediate exits" },
	};

	kvm->fd = open("/dev/kvm", O_RDWR | O_CLOEXEC);
	if (kvm->fd < 0 && (errno == EACCES || errno == EPERM))
		return err_set(err, -EACCES, "no permission to use /dev/kvm; add this user to the kvm group");
	if (kvm->fd < 0 && (errno == ENOENT || errno == ENODEV || errno == ENXIO))
		return err_set(
			err, -ENODEV,
			"there is no /dev/kvm; load kvm_intel or kvm_amd, or give the container that device");
	if (kvm->fd < 0)
		return err_sys(err, "cannot open /dev/kvm");
	if (cpu_lacks_virtualisation())
		return err_set(err, -ENOTSUP,
			       "this KVM has no hardware support: the CPU shows neither vmx nor svm; turn on "
			       "virtualisation in the firmware, or nested virtualisation in a VM");
	if (ioctl(kvm->fd, KVM_GET_API_VERSION, 0) != KVM_API_VERSION)
		return err_set(err, -ENOTSUP, "/dev/kvm does not speak version %d of KVM's API",
			       KVM_API_VERSION);
	for (size_t i = 0; i < ARRAY_LEN(needed); i++) {
		if (ioctl(kvm->fd, KVM_CHECK_EXTENSION, needed[i].number) <= 0)
			return err_set(err, -ENOTSUP, "this KVM lacks %s; use a newer kernel",
				       needed[i].name);
	}
	return 0;
}

/* The guest never programs the legacy PIC, so nothing may be routed to it. */
static int route_to_ioapic(struct kvm *kvm)
{
	AUTO_FREE struct kvm_irq_routing *routes =
		mem_zalloc(1, sizeof(*routes) + GSI_COUNT * sizeof(*routes->entries));

	routes->nr = GSI_COUNT;
	for (uint32_t gsi = 0; gsi < GSI_COUNT; gsi++)
		routes->entries[gsi] = (struct kvm_irq_routing_entry){
			.gsi = gsi,
			.type = KVM_IRQ_ROUTING_IRQCHIP,
			.u.irqchip = { .irqchip = KVM_IRQCHIP_IOAPIC, .pin = gsi },
		};
	return ioctl(kvm->vm_fd, KVM_SET_GSI_ROUTING, routes);
}

static int set_slot(const struct kvm *kvm, uint32_t slot, uint64_t guest_addr, const void *memory,
		    uint64_t len, uint32_t flags)
{
	struct kvm_userspace_memory_region region = { .slot = slot,
						      .flags = flags,
						      .guest_phys_addr = guest_addr,
						      .memory_size = len,
						      .userspace_addr = (uintptr_t)memory };

	return ioctl(kvm->vm_fd, KVM_SET_USER_MEMORY_REGION, &region);
}

/* Each bank of memory uses the KVM slot with its own index. */
static int set_banks(const struct kvm *kvm, const struct ram *ram, uint32_t flags, struct err *err)
{
	for (unsigned i = 0; i < ram->bank_count; i++) {
		const struct ram_bank *bank = &ram->banks[i];

		if (set_slot(kvm, i, bank->guest_addr, ram->base + bank->offset_bytes, bank->len_bytes,
			     flags) < 0)
			return err_sys(err, "KVM does not take %s of memory",
				       size_text(ram->size_bytes).text);
	}
	return 0;
}

int kvm_open(struct kvm *kvm, const struct ram *ram, struct err *err)
{
	int rc = open_device(kvm, err);

	if (rc < 0)
		return rc;
	do
		kvm->vm_fd = ioctl(kvm->fd, KVM_CREATE_VM, 0);
	while (kvm->vm_fd < 0 && errno == EINTR);
	if (kvm->vm_fd < 0)
		return err_sys(err, "KVM cannot make a VM");
	kvm->slot_count = ram->bank_count;
	rc = set_banks(kvm, ram, 0, err);
	if (rc < 0)
		return rc;
	if (ioctl(kvm->vm_fd, KVM_SET_TSS_ADDR, TSS_ADDR) < 0 ||
	    ioctl(kvm->vm_fd, KVM_CREATE_IRQCHIP, 0) < 0 || route_to_ioapic(kvm) < 0)
		return err_sys(err, "KVM cannot make interrupt controllers");
	return 0;
}

void kvm_close(struct kvm *kvm)
{
	cleanup_close(&kvm->vm_fd);
	cleanup_close(&kvm->fd);
	*kvm = KVM_CLOSED;
}

int kvm_map_read_only(struct kvm *kvm, uint64_t guest_addr, const void *page, struct err *err)
{
	if (set_slot(kvm, kvm->slot_count++, guest_addr, page, GUEST_PAGE_BYTES, KVM_MEM_READONLY) < 0)
		return err_sys(err, "KVM cannot map a device's registers");
	return 0;
}

int kvm_add_ioeventfd(struct kvm *kvm, uint64_t guest_addr, uint32_t value, int event_fd, struct err *err)
{
	struct kvm_ioeventfd event = { .datamatch = value,
				       .addr = guest_addr,
				       .len = sizeof(value),
				       .fd = event_fd,
				       .flags = KVM_IOEVENTFD_FLAG_DATAMATCH };

	return ioctl(kvm->vm_fd, KVM_IOEVENTFD, &event) < 0 ? err_sys(err, "KVM refuses an ioeventfd") : 0;
}

int kvm_add_irqfd(struct kvm *kvm, unsigned gsi, int event_fd, struct err *err)
{
	struct kvm_irqfd wire = { .fd = (uint32_t)event_fd, .gsi = gsi };

	return ioctl(kvm->vm_fd, KVM_IRQFD, &wire) < 0 ? err_sys(err, "KVM refuses an irqfd") : 0;
}

int kvm_log_writes(const struct kvm *kvm, const struct ram *ram, struct err *err)
{
	return set_banks(kvm, ram, KVM_MEM_LOG_DIRTY_PAGES, err);
}

int kvm_take_written(const struct kvm *kvm, const struct ram *ram, const struct pageset *written,
		     struct err *err)
{
	for (unsigned i = 0; i < ram->bank_count; i++) {
		struct page_run pages = ram_bank_pages(&ram->banks[i]);
		AUTO_FREE uint64_t *words = mem_alloc(pages.count / 8);

		if (ioctl(kvm->vm_fd, KVM_GET_DIRTY_LOG,
			  &(struct kvm_dirty_log){ .slot = i, .dirty_bitmap = words }) < 0)
			return err_sys(err, "cannot ask KVM which pages have changed");
		pageset_take(written, pages, words);
	}
	return 0;
}
