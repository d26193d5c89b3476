/*
 * A vCPU's model-specific registers (MSRs): which of them a snapshot holds, and their transfer to and from
 * KVM.
 */
#pragma once

#include "vmm-shim/kvm/kvm.h"
#include "vmm-shim/x86/features.h"

#define MSR_TSC 0x10
#define MSR_ARCH_CAPABILITIES 0x10a
#define MSR_TSC_DEADLINE 0x6e0

enum {
	CPU_MSRS_MAX = 512,
};

struct cpu_msrs {
	uint32_t count;
	struct kvm_msr_entry each[CPU_MSRS_MAX];
};

/* `request` is KVM_GET_MSRS or KVM_SET_MSRS. Returns how many entries KVM handled before it refused one. */
uint32_t msrs_transfer(int fd, unsigned long request, struct kvm_msr_entry *entries, uint32_t count);
/* Returns NULL if the MSR is not in the list. */
const struct kvm_msr_entry *msrs_find(const struct cpu_msrs *msrs, uint32_t index);
bool msrs_use_counters(const struct cpu_msrs *msrs);

/* Lists the MSRs that can be read, without values. It tries each on the vCPU, whose CPUID must be set. */
int msrs_list(const struct kvm *kvm, int vcpu_fd, struct cpu_msrs *out, struct err *err);
int msrs_get(int vcpu_fd, const struct cpu_msrs *readable, struct cpu_msrs *out, struct err *err);
/* Drops the MSRs of features that the guest has not seen, as another host might refuse their values. */
void msrs_keep_needed(struct cpu_msrs *msrs, const struct cpu_features *guest);
int msrs_set(int vcpu_fd, const struct cpu_msrs *saved, struct err *err);
