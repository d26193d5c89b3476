/* Most of a vCPU's state moves through a table of KVM's ioctls. The TSC needs more care: see cpus_restore. */
#include "vmm-shim/x86/state.h"

#include <sys/ioctl.h>

#include "base/mem.h"
#include "vmm-shim/x86/cpu.h"

#define XCR0_AT_RESET 1
#define FAR_OFF_CYCLES (UINT64_C(1) << 48) /* about a day */

/* clang-format off */
/*
 * This order suits both saving and restoring. Reading the run state may change the APIC, whose base address
 * is among the system registers. Setting the general registers drops pending events, so the events come last,
 * even after the MSRs.
 */
static const struct part {
	const char *name;
	unsigned long get, set;
	size_t offset;
} parts[] = {
	{ "run state", KVM_GET_MP_STATE, KVM_SET_MP_STATE, offsetof(struct cpu_registers, mode) },
	{ "registers", KVM_GET_REGS, KVM_SET_REGS, offsetof(struct cpu_registers, general) },
	{ "system registers", KVM_GET_SREGS, KVM_SET_SREGS, offsetof(struct cpu_registers, system) },
	{ "vector registers", KVM_GET_XSAVE, KVM_SET_XSAVE, offsetof(struct cpu_registers, xsave) },
	{ "extended control registers", KVM_GET_XCRS, KVM_SET_XCRS, offsetof(struct cpu_registers, extended) },
	{ "debug registers", KVM_GET_DEBUGREGS, KVM_SET_DEBUGREGS, offsetof(struct cpu_registers, debug) },
	{ "APIC", KVM_GET_LAPIC, KVM_SET_LAPIC, offsetof(struct cpu_registers, apic) },
	{ "pending events", KVM_GET_VCPU_EVENTS, KVM_SET_VCPU_EVENTS, offsetof(struct cpu_registers, events) },
};
/* clang-format on */

void cpu_features_of(const struct cpu_state *state, struct cpu_features *out)
{
	const struct kvm_msr_entry *flaws = msrs_find(&state->msrs, MSR_ARCH_CAPABILITIES);

	out->leaves = state->leaves;
	out->arch_capabilities = flaws ? flaws->data : 0;
	out->tsc_khz = state->tsc_khz;
	out->can_scale_tsc = false;
}

int cpu_save(int vcpu_fd, const struct cpu_msrs *readable, struct cpu_state *out, struct err *err)
{
	AUTO_FREE struct cpu_features *guest = NEW(struct cpu_features);
	int khz = ioctl(vcpu_fd, KVM_GET_TSC_KHZ, 0);
	int rc = 0;

	out->tsc_khz = (uint32_t)MAX(khz, 0);
	out->leaves.count = CPU_LEAVES_MAX;
	if (cpu_transfer_leaves(vcpu_fd, KVM_GET_CPUID2, &out->leaves) < 0)
		return err_sys(err, "cannot read a vCPU's CPUID");
	for (const struct part *part = parts; rc == 0 && part < parts + ARRAY_LEN(parts); part++) {
		if (part->get == KVM_GET_VCPU_EVENTS)
			rc = msrs_get(vcpu_fd, readable, &out->msrs, err);
		if (rc == 0 && ioctl(vcpu_fd, part->get, (uint8_t *)&out->registers + part->offset) < 0)
			rc = err_sys(err, "cannot read a vCPU's %s", part->name);
	}
	cpu_features_of(out, guest);
	msrs_keep_needed(&out->msrs, guest);
	return rc;
}

int cpu_identify_as_saved(const struct cpu_state *state, int vcpu_fd, struct err *err)
{
	AUTO_FREE struct cpu_leaves *leaves = mem_dup(&state->leaves, sizeof(*leaves));
	int khz = ioctl(vcpu_fd, KVM_GET_TSC_KHZ, 0);

	if (state->tsc_khz && khz != (int)state->tsc_khz &&
	    ioctl(vcpu_fd, KVM_SET_TSC_KHZ, (unsigned long)state->tsc_khz) < 0)
		return err_sys(err, "KVM refuses to run a TSC of %d kHz at the saved %u", khz,
			       state->tsc_khz);
	if (cpu_transfer_leaves(vcpu_fd, KVM_SET_CPUID2, leaves) < 0)
		return err_sys(err, "KVM refuses a vCPU's saved CPUID");
	return 0;
}

static int restore_parts(int vcpu_fd, const struct cpu_state *state, struct err *err)
{
	int rc = 0;

	for (const struct part *part = parts; rc == 0 && part < parts + ARRAY_LEN(parts); part++) {
		if (part->set == KVM_SET_VCPU_EVENTS)
			rc = msrs_set(vcpu_fd, &state->msrs, err);
		/*
		 * A CPU without XSAVE refuses this request, and a guest that never used XSAVE does not need
		 * it.
		 */
		if (part->set == KVM_SET_XCRS && state->registers.extended.xcrs[0].value <= XCR0_AT_RESET)
			continue;
		if (rc == 0 &&
		    ioctl(vcpu_fd, part->set, (const uint8_t *)&state->registers + part->offset) < 0)
			rc = err_sys(err, "KVM refuses a vCPU's saved %s", part->name);
	}
	/* Tell the guest's watchdog that the gap in time is not a lock-up. */
	ioctl(vcpu_fd, KVM_KVMCLOCK_CTRL, 0);
	return rc;
}

/* Sets an MSR to its saved value plus an offset, if it was saved. */
static int set_again(int vcpu_fd, const struct cpu_state *state, uint32_t index, uint64_t offset,
		     struct err *err)
{
	const struct kvm_msr_entry *saved = msrs_find(&state->msrs, index);

	if (saved &&
	    !msrs_transfer(vcpu_fd, KVM_SET_MSRS,
			   &(struct kvm_msr_entry){ .index = index, .data = saved->data + offset }, 1))
		return err_set(err, -EIO, "KVM refuses a vCPU's saved MSR %#x", index);
	return 0;
}

/*
 * When a TSC is set to within a second of the previous one that was set, KVM ignores the value and keeps the
 * two in step. We want that between the vCPUs, so their TSCs are set again back to back, with no wait for a
 * page in between. But a young guest's TSC is also within a second of the zero at which the new VM began, and
 * would be reset to that. So we first set a value that is far from all the others.
 */
int cpus_restore(const int *vcpu_fds, const struct cpu_state *states, unsigned count, struct err *err)
{
	int rc = 0;

	for (unsigned i = 0; rc == 0 && i < count; i++)
		rc = restore_parts(vcpu_fds[i], &states[i], err);
	if (rc == 0)
		rc = set_again(vcpu_fds[0], &states[0], MSR_TSC, FAR_OFF_CYCLES, err);
	for (unsigned i = 0; rc == 0 && i < count; i++)
		rc = set_again(vcpu_fds[i], &states[i], MSR_TSC, 0, err);
	for (unsigned i = 0; rc == 0 && i < count; i++)
		rc = set_again(vcpu_fds[i], &states[i], MSR_TSC_DEADLINE, 0, err);
	return rc;
}

int board_save(const struct kvm *kvm, struct board_state *out, struct err *err)
{
	struct kvm_irqchip chip = { .chip_id = KVM_IRQCHIP_IOAPIC };
	struct kvm_clock_data clock = { 0 };

	if (ioctl(kvm->vm_fd, KVM_GET_IRQCHIP, &chip) < 0 || ioctl(kvm->vm_fd, KVM_GET_CLOCK, &clock) < 0)
		return err_sys(err, "cannot read the guest's interrupt controller and clock");
	*out = (struct board_state){ clock.clock, chip.chip.ioapic };
	return 0;
}

/* The clock continues from its saved value, so that the guest's timeouts do not all expire at once. */
int board_restore(const struct kvm *kvm, const struct board_state *state, struct err *err)
{
	struct kvm_irqchip chip = { .chip_id = KVM_IRQCHIP_IOAPIC, .chip.ioapic = state->ioapic };

	if (ioctl(kvm->vm_fd, KVM_SET_CLOCK, &(struct kvm_clock_data){ .clock = state->clock_ns }) < 0 ||
	    ioctl(kvm->vm_fd, KVM_SET_IRQCHIP, &chip) < 0)
		return err_sys(err, "KVM refuses the saved interrupt controller or clock");
	return 0;
}
