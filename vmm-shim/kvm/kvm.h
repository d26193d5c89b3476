/* The VM's KVM objects: interrupt controllers, memory slots and eventfds. Set up before any vCPU runs. */
#pragma once

#include "vmm-shim/kvm/ram.h"

struct kvm {
	int fd, vm_fd;
	uint32_t slot_count;
};

#define KVM_CLOSED ((struct kvm){ .fd = -1, .vm_fd = -1 })

/* Says why this machine cannot run guests, if it cannot. After a failure, too, call kvm_close. */
int kvm_open(struct kvm *kvm, const struct ram *ram, struct err *err);
void kvm_close(struct kvm *kvm);
/* The guest reads the page directly. Its stores leave the guest. */
int kvm_map_read_only(struct kvm *kvm, uint64_t guest_addr, const void *page, struct err *err);
/* A 32-bit store of value signals the eventfd and stays in the kernel. */
int kvm_add_ioeventfd(struct kvm *kvm, uint64_t guest_addr, uint32_t value, int event_fd, struct err *err);
int kvm_add_irqfd(struct kvm *kvm, unsigned gsi, int event_fd, struct err *err);

/* From now on KVM notes which pages the guest writes. Also while it runs. */
int kvm_log_writes(const struct kvm *kvm, const struct ram *ram, struct err *err);
/* Empties that log into the set. It may name pages that were only read. */
int kvm_take_written(const struct kvm *kvm, const struct ram *ram, const struct pageset *written,
		     struct err *err);
