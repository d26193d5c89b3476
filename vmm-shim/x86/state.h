/*
 * Saves and restores the state of the vCPUs, the interrupt controller and the clock. No vCPU may be running.
 */
#pragma once

#include "vmm-shim/x86/msrs.h"

/* KVM's own structures, whose layout is a stable ABI. */
struct cpu_registers {
	struct kvm_mp_state mode;
	struct kvm_regs general;
	struct kvm_sregs system;
	uint32_t xsave[CPU_XSAVE_BYTES / sizeof(uint32_t)];
	struct kvm_xcrs extended;
	struct kvm_debugregs debug;
	struct kvm_lapic_state apic;
	struct kvm_vcpu_events events;
};

struct cpu_state {
	uint32_t tsc_khz;
	struct cpu_leaves leaves;
	struct cpu_registers registers;
	struct cpu_msrs msrs;
};

struct board_state {
	uint64_t clock_ns;
	struct kvm_ioapic_state ioapic;
};

/* Extracts the features that the saved guest had been shown. */
void cpu_features_of(const struct cpu_state *state, struct cpu_features *out);
/* `readable` comes from msrs_list. */
int cpu_save(int vcpu_fd, const struct cpu_msrs *readable, struct cpu_state *out, struct err *err);
/* Gives a new vCPU its saved CPUID and the rate of its TSC, once compat_check has allowed them. */
int cpu_identify_as_saved(const struct cpu_state *state, int vcpu_fd, struct err *err);
/* Gives all of a machine's vCPUs the rest of their state, before they run. This touches guest memory. */
int cpus_restore(const int *vcpu_fds, const struct cpu_state *states, unsigned count, struct err *err);

/* Call each of these after the matching call for the vCPUs. */
int board_save(const struct kvm *kvm, struct board_state *out, struct err *err);
int board_restore(const struct kvm *kvm, const struct board_state *state, struct err *err);
