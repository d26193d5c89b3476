/*
 * The machine's KVM objects: interrupt controllers, memory slots and eventfds. The main thread sets them up
 * before any vCPU runs, and afterwards uses only the dirty log.
 */
#pragma once

#include "vmm-shim/kvm/ram.h"

struct kvm {
	int fd, vm_fd;
	uint32_t slot_count;
};

#define KVM_CLOSED ((struct kvm){ .fd = -1, .vm_fd = -1 })

/* Creates the VM, or says why this host cannot run guests. Call kvm_close even after a failure. */
int kvm_open(struct kvm *kvm, const struct ram *ram, struct err *err);
void kvm_close(struct kvm *kvm);
/* Maps a page that the guest reads directly. The guest's stores to it exit to us. */
int kvm_map_read_only(struct kvm *kvm, uint64_t guest_addr, const void *page, struct err *err);
/* Makes a 32-bit store of `value` to that address signal the eventfd, with no exit to user space. */
int kvm_add_ioeventfd(struct kvm *kvm, uint64_t guest_addr, uint32_t value, int event_fd, struct err *err);
int kvm_add_irqfd(struct kvm *kvm, unsigned gsi, int event_fd, struct err *err);

/* Turns on KVM's log of the pages that the guest writes. The guest may be running. */
int kvm_log_writes(const struct kvm *kvm, const struct ram *ram, struct err *err);
/* Moves the pages in that log to `written`. The log may include pages that were only read. */
int kvm_take_written(const struct kvm *kvm, const struct ram *ram, const struct pageset *written,
		     struct err *err);
