/* Sets up a vCPU: its CPUID, and the state in which it enters Linux. Call these before its thread exists. */
#pragma once

#include "vmm-shim/kvm/kvm.h"
#include "vmm-shim/x86/features.h"

/* Disables the performance counters. The VM must have no vCPU yet. */
void cpu_disable_counters(const struct kvm *kvm);
/*
 * Gets all the features that this host can offer. The vCPU must be new, so that its TSC has the host's rate.
 */
int cpu_ask_host(const struct kvm *kvm, int vcpu_fd, struct cpu_features *host, struct err *err);
/*
 * Gives the vCPU the features from model_apply, and describes it as core `index` in a package of cpu_count.
 */
int cpu_identify(const struct cpu_features *guest, int vcpu_fd, unsigned index, unsigned cpu_count,
		 struct err *err);
/*
 * Makes one of KVM's CPUID requests. To get leaves, first set their count to the capacity. Fails like ioctl.
 */
int cpu_transfer_leaves(int fd, unsigned long request, struct cpu_leaves *leaves);
/* Puts the first vCPU in long mode at `entry`. Linux starts the other vCPUs itself. */
int cpu_enter_linux(int vcpu_fd, const struct ram *ram, uint64_t entry, struct err *err);
