/* The state of vCPUs and of the interrupt controller and clock, to and from KVM. No vCPU may be running. */
#pragma once

#include <linux/kvm.h>

#include "vmm-shim/kvm/kvm.h"

enum {
	CPU_LEAVES_MAX = 256,
	CPU_MSRS_MAX = 512,
	CPU_XSAVE_BYTES = 4096,
};

struct cpu_leaves {
	uint32_t count;
	struct kvm_cpuid_entry2 each[CPU_LEAVES_MAX];
};

struct cpu_msrs {
	uint32_t count;
	struct kvm_msr_entry each[CPU_MSRS_MAX];
};

/* Structures of KVM's, whose layout is fixed for good. */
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

/* The MSRs that cpu_save is to read, with no values. It only needs the vCPU to try them on. */
int cpu_list_msrs(const struct kvm *kvm, int vcpu_fd, struct cpu_msrs *out, struct err *err);
int cpu_save(int vcpu_fd, const struct cpu_msrs *wanted, struct cpu_state *out, struct err *err);
/* For a vCPU that has not run. Refuses, by name, what this host cannot give. It touches guest memory. */
int cpu_restore(int vcpu_fd, const struct cpu_state *state, struct err *err);
/*
 * KVM keeps TSCs in step only if they are set within a second, and cpu_restore may wait for a page. So after
 * it, call the first of these for all vCPUs in a row, and then the second.
 */
int cpu_restore_tsc(int vcpu_fd, const struct cpu_state *state, struct err *err);
int cpu_restore_deadline(int vcpu_fd, const struct cpu_state *state, struct err *err);

/* Both come after the vCPUs. */
int board_save(const struct kvm *kvm, struct board_state *out, struct err *err);
int board_restore(const struct kvm *kvm, const struct board_state *state, struct err *err);
