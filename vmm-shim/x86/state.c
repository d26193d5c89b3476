#include "vmm-shim/x86/state.h"

#include <string.h>
#include <sys/ioctl.h>

#include "base/mem.h"
#include "vmm-shim/x86/features.h"

#define MSR_TSC 0x10
#define MSR_TSC_DEADLINE 0x6e0

/* clang-format off */
/*
 * In an order that suits both ways. Reading the mode may change the APIC, whose base is among the system
 * registers. Setting the general ones drops pending events, which so come last, after the MSRs too.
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

struct msr_range {
	uint32_t first, last;
};

/* The memory type range registers, which KVM does not list. */
static const struct msr_range unlisted[] = {
	{ 0x200, 0x20f }, { 0x250, 0x250 }, { 0x258, 0x259 }, { 0x268, 0x26f }, { 0x2ff, 0x2ff }
};
/* Those of VMX and Hyper-V, which the guest is not offered; and one that has to come last. */
static const struct msr_range left_out[] = {
	{ 0x480, 0x491 }, { 0x40000000, 0x400001ff }, { MSR_TSC_DEADLINE, MSR_TSC_DEADLINE }
};
/* clang-format on */

/* Returns how many of the entries KVM got through before it refused one. */
static uint32_t transfer_msrs(int vcpu_fd, unsigned long request, struct kvm_msr_entry *entries,
			      uint32_t count)
{
	enum {
		BATCH_MAX = 128 /* KVM takes fewer than 256 */
	};
	AUTO_FREE struct kvm_msrs *batch = mem_zalloc(1, sizeof(*batch) + BATCH_MAX * sizeof(*entries));
	uint32_t done = 0;

	for (int got = BATCH_MAX; got == BATCH_MAX && done < count; done += (uint32_t)got) {
		batch->nmsrs = MIN(count - done, BATCH_MAX);
		memcpy(batch->entries, entries + done, batch->nmsrs * sizeof(*entries));
		got = ioctl(vcpu_fd, request, batch);
		got = MAX(got, 0);
		memcpy(entries + done, batch->entries, (size_t)got * sizeof(*entries));
	}
	return done;
}

static void add_if_readable(int vcpu_fd, struct cpu_msrs *msrs, uint32_t index)
{
	struct kvm_msr_entry entry = { .index = index };

	if (msrs->count < CPU_MSRS_MAX && transfer_msrs(vcpu_fd, KVM_GET_MSRS, &entry, 1))
		msrs->each[msrs->count++] = (struct kvm_msr_entry){ .index = index };
}

static bool is_left_out(uint32_t index)
{
	for (size_t i = 0; i < ARRAY_LEN(left_out); i++) {
		if (index >= left_out[i].first && index <= left_out[i].last)
			return true;
	}
	return false;
}

int cpu_list_msrs(const struct kvm *kvm, int vcpu_fd, struct cpu_msrs *out, struct err *err)
{
	AUTO_FREE struct kvm_msr_list *list = mem_zalloc(1, sizeof(*list) + CPU_MSRS_MAX * sizeof(uint32_t));

	list->nmsrs = CPU_MSRS_MAX - 32; /* leaves room for the unlisted */
	if (ioctl(kvm->fd, KVM_GET_MSR_INDEX_LIST, list) < 0)
		return err_sys(err, "cannot ask KVM for its MSRs");
	out->count = 0;
	for (uint32_t i = 0; i < list->nmsrs; i++) {
		if (!is_left_out(list->indices[i]))
			add_if_readable(vcpu_fd, out, list->indices[i]);
	}
	for (size_t i = 0; i < ARRAY_LEN(unlisted); i++) {
		for (uint32_t index = unlisted[i].first; index <= unlisted[i].last; index++)
			add_if_readable(vcpu_fd, out, index);
	}
	/* It means nothing until the APIC and the TSC are set. */
	add_if_readable(vcpu_fd, out, MSR_TSC_DEADLINE);
	return 0;
}

static int transfer_leaves(int vcpu_fd, unsigned long request, struct cpu_leaves *leaves, struct err *err)
{
	AUTO_FREE struct kvm_cpuid2 *cpuid = mem_zalloc(1, sizeof(*cpuid) + sizeof(leaves->each));

	cpuid->nent = leaves->count;
	if (request == KVM_SET_CPUID2)
		memcpy(cpuid->entries, leaves->each, leaves->count * sizeof(*leaves->each));
	if (ioctl(vcpu_fd, request, cpuid) < 0)
		return err_sys(err, "KVM refuses a vCPU's CPUID");
	leaves->count = cpuid->nent;
	memcpy(leaves->each, cpuid->entries, leaves->count * sizeof(*leaves->each));
	return 0;
}

static int get_leaves(int vcpu_fd, struct cpu_leaves *leaves, struct err *err)
{
	leaves->count = CPU_LEAVES_MAX;
	return transfer_leaves(vcpu_fd, KVM_GET_CPUID2, leaves, err);
}

/* A timer that has just run out reads as off, with its interrupt not yet in the APIC. One too many is
 * harmless. */
static void keep_timer_due(struct cpu_msrs *msrs)
{
	uint64_t tsc = 0;

	for (struct kvm_msr_entry *msr = msrs->each; msr < msrs->each + msrs->count; msr++) {
		if (msr->index == MSR_TSC)
			tsc = msr->data;
		if (msr->index == MSR_TSC_DEADLINE && msr->data == 0)
			msr->data = tsc;
	}
}

static int get_msrs(int vcpu_fd, const struct cpu_msrs *wanted, struct cpu_msrs *out, struct err *err)
{
	uint32_t done;

	out->count = wanted->count;
	memcpy(out->each, wanted->each, wanted->count * sizeof(*wanted->each));
	done = transfer_msrs(vcpu_fd, KVM_GET_MSRS, out->each, out->count);
	if (done < out->count)
		return err_set(err, -EIO, "cannot read MSR %#x of a vCPU", out->each[done].index);
	keep_timer_due(out);
	return 0;
}

int cpu_save(int vcpu_fd, const struct cpu_msrs *wanted, struct cpu_state *out, struct err *err)
{
	int khz = ioctl(vcpu_fd, KVM_GET_TSC_KHZ, 0);
	int rc = get_leaves(vcpu_fd, &out->leaves, err);

	out->tsc_khz = (uint32_t)MAX(khz, 0);
	for (const struct part *part = parts; rc == 0 && part < parts + ARRAY_LEN(parts); part++) {
		if (part->get == KVM_GET_VCPU_EVENTS)
			rc = get_msrs(vcpu_fd, wanted, &out->msrs, err);
		if (rc == 0 && ioctl(vcpu_fd, part->get, (uint8_t *)&out->registers + part->offset) < 0)
			rc = err_sys(err, "cannot read a vCPU's %s", part->name);
	}
	return rc;
}

/* KVM lists MSRs that it does not let us write. That is no loss where they are unused, or right already. */
static int set_msrs(int vcpu_fd, const struct cpu_msrs *saved, struct err *err)
{
	AUTO_FREE struct cpu_msrs *msrs = mem_dup(saved, sizeof(*saved));

	for (uint32_t done = 0; done < msrs->count; done++) {
		struct kvm_msr_entry now;

		done += transfer_msrs(vcpu_fd, KVM_SET_MSRS, msrs->each + done, msrs->count - done);
		if (done == msrs->count || msrs->each[done].data == 0)
			continue;
		now = msrs->each[done];
		if (!transfer_msrs(vcpu_fd, KVM_GET_MSRS, &now, 1) || now.data != msrs->each[done].data)
			return err_set(err, -ENOTSUP,
				       "it was taken on an incompatible CPU: this one refuses the value "
				       "%#llx of MSR %#x",
				       msrs->each[done].data, now.index);
	}
	return 0;
}

static int set_model(int vcpu_fd, const struct cpu_state *state, struct err *err)
{
	AUTO_FREE struct cpu_leaves *leaves = NEW(struct cpu_leaves);
	int khz = ioctl(vcpu_fd, KVM_GET_TSC_KHZ, 0);
	int rc = get_leaves(vcpu_fd, leaves, err);

	if (rc == 0)
		rc = features_check(&state->leaves, leaves, err);
	if (rc < 0)
		return rc;
	if (state->tsc_khz && khz != (int)state->tsc_khz &&
	    ioctl(vcpu_fd, KVM_SET_TSC_KHZ, (unsigned long)state->tsc_khz) < 0)
		return err_set(err, -ENOTSUP,
			       "it was taken on an incompatible CPU: its TSC ran at %u kHz, and this one's "
			       "cannot be scaled to that from %d",
			       state->tsc_khz, khz);
	*leaves = state->leaves;
	return transfer_leaves(vcpu_fd, KVM_SET_CPUID2, leaves, err);
}

int cpu_restore(int vcpu_fd, const struct cpu_state *state, struct err *err)
{
	int rc = set_model(vcpu_fd, state, err);

	for (const struct part *part = parts; rc == 0 && part < parts + ARRAY_LEN(parts); part++) {
		if (part->set == KVM_SET_VCPU_EVENTS)
			rc = set_msrs(vcpu_fd, &state->msrs, err);
		/* A CPU without XSAVE has no such registers, and refuses even to set none. */
		if (part->set == KVM_SET_XCRS && state->registers.extended.nr_xcrs == 0)
			continue;
		if (rc == 0 &&
		    ioctl(vcpu_fd, part->set, (const uint8_t *)&state->registers + part->offset) < 0)
			rc = err_sys(err, "KVM refuses a vCPU's saved %s", part->name);
	}
	/* Tells the guest's watchdog that the gap in time is no lock-up. */
	ioctl(vcpu_fd, KVM_KVMCLOCK_CTRL, 0);
	return rc;
}

static int set_again(int vcpu_fd, const struct cpu_msrs *saved, uint32_t index, struct err *err)
{
	for (uint32_t i = 0; i < saved->count; i++) {
		struct kvm_msr_entry entry = saved->each[i];

		if (entry.index == index && !transfer_msrs(vcpu_fd, KVM_SET_MSRS, &entry, 1))
			return err_set(err, -EIO, "KVM refuses a vCPU's saved MSR %#x", index);
	}
	return 0;
}

int cpu_restore_tsc(int vcpu_fd, const struct cpu_state *state, struct err *err)
{
	return set_again(vcpu_fd, &state->msrs, MSR_TSC, err);
}

int cpu_restore_deadline(int vcpu_fd, const struct cpu_state *state, struct err *err)
{
	return set_again(vcpu_fd, &state->msrs, MSR_TSC_DEADLINE, err);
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

/* The clock goes on from where it stood, so that the guest's timeouts do not all run out at once. */
int board_restore(const struct kvm *kvm, const struct board_state *state, struct err *err)
{
	struct kvm_irqchip chip = { .chip_id = KVM_IRQCHIP_IOAPIC, .chip.ioapic = state->ioapic };

	if (ioctl(kvm->vm_fd, KVM_SET_CLOCK, &(struct kvm_clock_data){ .clock = state->clock_ns }) < 0 ||
	    ioctl(kvm->vm_fd, KVM_SET_IRQCHIP, &chip) < 0)
		return err_sys(err, "KVM refuses the saved interrupt controller or clock");
	return 0;
}
