/*
 * The vCPUs. Each has a thread that runs the guest and hands its exits to a bus. A paused vCPU is always
 * between two instructions. Once started, the threads last as long as the process.
 */
#pragma once

#include "vmm-shim/kvm/kvm.h"

/* These are called on the vCPUs' threads. */
struct vcpu_bus {
	void *owner;
	uint8_t (*port_read)(void *owner, uint16_t port);
	void (*port_write)(void *owner, uint16_t port, uint8_t value);
	void (*store)(void *owner, uint64_t guest_addr, uint32_t value);
	/* The guest cannot go on. This callback must pause the vCPUs. */
	void (*crashed)(void *owner, const char *cause);
};

struct vcpus;

/* The new vCPUs have no CPUID yet. The caller frees *out even after a failure. */
int vcpus_new(const struct kvm *kvm, unsigned count, const struct vcpu_bus *bus, struct vcpus **out,
	      struct err *err);
/* Call it only before vcpus_start. */
void vcpus_free(struct vcpus *vcpus);
int vcpus_fd(const struct vcpus *vcpus, unsigned index);
int vcpus_start(struct vcpus *vcpus, struct err *err);

/* Any thread may call these three. vcpus_pause does not wait, so poll vcpus_are_paused. */
void vcpus_pause(struct vcpus *vcpus);
bool vcpus_are_paused(struct vcpus *vcpus);
void vcpus_resume(struct vcpus *vcpus);
