/* A snapshot reads every MSR that KVM allows, and keeps those in the table `needed`. */
#include "vmm-shim/x86/msrs.h"

#include <string.h>
#include <sys/ioctl.h>

#include "base/mem.h"

#define AMD_COUNTERS 0xc0010000, 0xc0010007 /* the four counters that CPUID cannot hide */

/* clang-format off */
struct msr_range {
	uint32_t first, last;
};

/* MSRs that KVM's list omits: the memory type range registers and, in some versions, TSX_CTRL. */
static const struct msr_range unlisted[] = {
	{ 0x122, 0x122 }, { 0x200, 0x20f }, { 0x250, 0x250 }, { 0x258, 0x259 }, { 0x268, 0x26f }, { 0x2ff, 0x2ff }
};
/*
 * MSRs that we skip in KVM's list: those of VMX and Hyper-V, which no guest gets, and one that must be last.
 */
static const struct msr_range left_out[] = {
	{ 0x480, 0x491 }, { 0x40000000, 0x400001ff }, { MSR_TSC_DEADLINE, MSR_TSC_DEADLINE }
};

/* All the MSR state of the features in known_features.c. An entry that names a feature depends on it. */
static const struct needed {
	struct msr_range range;
	const char *feature;
} needed[] = {
	{ { MSR_TSC, 0x12 } },			/* the TSC and the first kvmclock */
	{ { 0x3a, 0x3b } },			/* FEATURE_CONTROL, TSC_ADJUST */
	{ { 0x48, 0x48 } },			/* SPEC_CTRL */
	{ { 0x8b, 0x8b } },			/* the microcode's revision */
	{ { 0xce, 0xce } },			/* PLATFORM_INFO */
	{ { MSR_ARCH_CAPABILITIES, MSR_ARCH_CAPABILITIES }, "arch_capabilities" },
	{ { 0x122, 0x122 }, "tsx_ctrl" },
	{ { 0x140, 0x140 } },			/* whether CPUID faults */
	{ { 0x174, 0x17b } },			/* SYSENTER, machine checks */
	{ { 0x1a0, 0x1a0 } },			/* MISC_ENABLE */
	{ { 0x1d9, 0x1d9 } },			/* DEBUGCTL */
	{ { 0x1fc, 0x1fc } },			/* POWER_CTL */
	{ { 0x200, 0x2ff } },			/* memory types */
	{ { MSR_TSC_DEADLINE, MSR_TSC_DEADLINE } },
	{ { 0x4b564d00, 0x4b564d07 } },		/* KVM's own */
	{ { 0xc0000081, 0xc0000084 } },		/* SYSCALL */
	{ { 0xc0000102, 0xc0000103 } },		/* KERNEL_GS_BASE, TSC_AUX */
	{ { AMD_COUNTERS } },
	{ { 0xc0010015, 0xc0010015 } },		/* HWCR */
	{ { 0xc001011f, 0xc001011f }, "virt_ssbd" },
};
/* clang-format on */

uint32_t msrs_transfer(int fd, unsigned long request, struct kvm_msr_entry *entries, uint32_t count)
{
	enum {
		BATCH_MAX = 128 /* KVM takes fewer than 256 */
	};
	AUTO_FREE struct kvm_msrs *batch = mem_zalloc(1, sizeof(*batch) + BATCH_MAX * sizeof(*entries));
	uint32_t done = 0;

	for (int got = BATCH_MAX; got == BATCH_MAX && done < count; done += (uint32_t)got) {
		batch->nmsrs = MIN(count - done, BATCH_MAX);
		memcpy(batch->entries, entries + done, batch->nmsrs * sizeof(*entries));
		got = ioctl(fd, request, batch);
		got = MAX(got, 0);
		memcpy(entries + done, batch->entries, (size_t)got * sizeof(*entries));
	}
	return done;
}

const struct kvm_msr_entry *msrs_find(const struct cpu_msrs *msrs, uint32_t index)
{
	for (uint32_t i = 0; i < msrs->count; i++) {
		if (msrs->each[i].index == index)
			return &msrs->each[i];
	}
	return NULL;
}

static void add_if_readable(int vcpu_fd, struct cpu_msrs *msrs, uint32_t index)
{
	struct kvm_msr_entry entry = { .index = index };

	if (msrs->count < CPU_MSRS_MAX && !msrs_find(msrs, index) &&
	    msrs_transfer(vcpu_fd, KVM_GET_MSRS, &entry, 1))
		msrs->each[msrs->count++] = (struct kvm_msr_entry){ .index = index };
}

static bool is_in(const struct msr_range *range, uint32_t index)
{
	return index >= range->first && index <= range->last;
}

bool msrs_use_counters(const struct cpu_msrs *msrs)
{
	for (uint32_t i = 0; i < msrs->count; i++) {
		if (msrs->each[i].data && is_in(&(struct msr_range){ AMD_COUNTERS }, msrs->each[i].index))
			return true;
	}
	return false;
}

static bool is_left_out(uint32_t index)
{
	for (size_t i = 0; i < ARRAY_LEN(left_out); i++) {
		if (is_in(&left_out[i], index))
			return true;
	}
	return false;
}

int msrs_list(const struct kvm *kvm, int vcpu_fd, struct cpu_msrs *out, struct err *err)
{
	AUTO_FREE struct kvm_msr_list *list = mem_zalloc(1, sizeof(*list) + CPU_MSRS_MAX * sizeof(uint32_t));

	list->nmsrs = CPU_MSRS_MAX - 32; /* leaves room for the unlisted MSRs */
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
	/* The timer's deadline comes last, as it means nothing until the APIC and the TSC are set. */
	add_if_readable(vcpu_fd, out, MSR_TSC_DEADLINE);
	return 0;
}

/*
 * A timer that has just expired reads as off, although its interrupt may not have reached the APIC. So save a
 * timer that is off as due now. A spurious timer interrupt is harmless, but a lost one is not.
 */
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

int msrs_get(int vcpu_fd, const struct cpu_msrs *readable, struct cpu_msrs *out, struct err *err)
{
	uint32_t done;

	out->count = readable->count;
	memcpy(out->each, readable->each, readable->count * sizeof(*readable->each));
	done = msrs_transfer(vcpu_fd, KVM_GET_MSRS, out->each, out->count);
	if (done < out->count)
		return err_set(err, -EIO, "cannot read MSR %#x of a vCPU", out->each[done].index);
	keep_timer_due(out);
	return 0;
}

static bool is_needed(uint32_t index, const struct cpu_features *guest)
{
	for (const struct needed *msr = needed; msr < needed + ARRAY_LEN(needed); msr++) {
		if (is_in(&msr->range, index))
			return !msr->feature || features_have(guest, feature_named(msr->feature));
	}
	return features_are_unfiltered(guest);
}

void msrs_keep_needed(struct cpu_msrs *msrs, const struct cpu_features *guest)
{
	uint32_t kept = 0;

	for (uint32_t i = 0; i < msrs->count; i++) {
		if (is_needed(msrs->each[i].index, guest))
			msrs->each[kept++] = msrs->each[i];
	}
	msrs->count = kept;
}

/*
 * KVM lists some MSRs that it does not let us write. That is harmless if the saved value is 0 or already set.
 */
int msrs_set(int vcpu_fd, const struct cpu_msrs *saved, struct err *err)
{
	AUTO_FREE struct cpu_msrs *msrs = mem_dup(saved, sizeof(*saved));

	for (uint32_t done = 0; done < msrs->count; done++) {
		struct kvm_msr_entry now;

		done += msrs_transfer(vcpu_fd, KVM_SET_MSRS, msrs->each + done, msrs->count - done);
		if (done == msrs->count || msrs->each[done].data == 0)
			continue;
		now = msrs->each[done];
		if (!msrs_transfer(vcpu_fd, KVM_GET_MSRS, &now, 1) || now.data != msrs->each[done].data)
			return err_set(err, -ENOTSUP,
				       "it was taken on an incompatible CPU: this one refuses the value "
				       "%#llx of MSR %#x",
				       msrs->each[done].data, now.index);
	}
	return 0;
}
