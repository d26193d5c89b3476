#include "vmm-shim/x86/cpu.h"

#include <asm/processor-flags.h>
#include <linux/kvm.h>
#include <string.h>
#include <sys/ioctl.h>

#include "base/mem.h"
#include "vmm-shim/kvm/layout.h"

enum {
	LEAVES_MAX = 256,
	SELECTOR_CODE = 0x10,
	SELECTOR_DATA = 0x18,
	EFER_LONG_MODE = 1 << 8 | 1 << 10,
	PAGE_WRITABLE = 0x3,
	PAGE_LARGE = 0x80,
	TABLE_ENTRIES = 512,
};

#define LEAF_FEATURES 1
#define LEAF_CACHES 4
#define LEAF_COUNTERS 0xa
#define LEAF_TOPOLOGY 0xb
#define LEAF_TOPOLOGY_V2 0x1f
#define LEAF_AMD_FEATURES 0x80000001
#define LEAF_AMD_SIZES 0x80000008
#define LEAF_AMD_CACHES 0x8000001d
#define LEAF_AMD_TOPOLOGY 0x8000001e

#define ECX_VMX (1U << 5)
#define ECX_TSC_DEADLINE (1U << 24)
#define ECX_HYPERVISOR (1U << 31)
#define EDX_MANY_CORES (1U << 28)
#define AMD_ECX_SVM (1U << 2)

struct core {
	uint32_t index, count;
	uint32_t id_bits; /* how many bits of an APIC id number the cores */
	bool has_tsc_deadline;
};

static void set_bits(uint32_t *word, unsigned first, unsigned count, uint32_t value)
{
	uint32_t mask = ((1U << count) - 1) << first;

	*word = (*word & ~mask) | (value << first & mask);
}

/* Only the third level is shared. */
static void describe_cache(struct kvm_cpuid_entry2 *leaf, const struct core *core)
{
	set_bits(&leaf->eax, 14, 12, (leaf->eax >> 5 & 7) < 3 ? 0 : core->count - 1);
	if (leaf->function == LEAF_CACHES && (leaf->eax & 0x1f))
		set_bits(&leaf->eax, 26, 6, core->count - 1);
}

/* Virtualisation and Intel's performance counters are hidden: they are much of KVM's attack surface. */
static void adjust_leaf(struct kvm_cpuid_entry2 *leaf, const struct core *core)
{
	switch (leaf->function) {
	case LEAF_FEATURES:
		set_bits(&leaf->ebx, 24, 8, core->index);
		set_bits(&leaf->ebx, 16, 8, 1U << core->id_bits);
		leaf->ecx &= ~ECX_VMX;
		leaf->ecx |= ECX_HYPERVISOR | (core->has_tsc_deadline ? ECX_TSC_DEADLINE : 0);
		leaf->edx |= EDX_MANY_CORES;
		break;
	case LEAF_CACHES:
	case LEAF_AMD_CACHES:
		describe_cache(leaf, core);
		break;
	case LEAF_COUNTERS:
		leaf->eax = leaf->ebx = leaf->ecx = leaf->edx = 0;
		break;
	case LEAF_AMD_FEATURES:
		leaf->ecx &= ~AMD_ECX_SVM;
		break;
	case LEAF_AMD_SIZES:
		set_bits(&leaf->ecx, 0, 8, core->count - 1);
		set_bits(&leaf->ecx, 12, 4, core->id_bits);
		break;
	case LEAF_AMD_TOPOLOGY:
		leaf->eax = leaf->ebx = core->index;
		leaf->ecx = 0;
		break;
	default:
		break;
	}
}

/* One thread to a core, then the cores, then the end. */
static void add_topology(struct kvm_cpuid2 *cpuid, uint32_t function, const struct core *core)
{
	const uint32_t levels[][3] = { { 0, 1, 1 }, { core->id_bits, core->count, 2 }, { 0, 0, 0 } };

	for (uint32_t i = 0; i < ARRAY_LEN(levels); i++)
		cpuid->entries[cpuid->nent++] = (struct kvm_cpuid_entry2){
			.function = function,
			.index = i,
			.flags = KVM_CPUID_FLAG_SIGNIFCANT_INDEX,
			.eax = levels[i][0],
			.ebx = levels[i][1],
			.ecx = levels[i][2] << 8 | i,
			.edx = core->index,
		};
}

/* What firmware would have done. A CPU that lacks one of these does without. */
static void set_firmware_msrs(int vcpu_fd)
{
	static const struct kvm_msr_entry wanted[] = {
		{ .index = 0x2ff, .data = 0x806 }, /* memory is write-back by default */
		{ .index = 0x1a0, .data = 1 },	   /* fast string instructions */
	};
	AUTO_FREE struct kvm_msrs *msrs = mem_zalloc(1, sizeof(*msrs) + sizeof(wanted));

	msrs->nmsrs = ARRAY_LEN(wanted);
	memcpy(msrs->entries, wanted, sizeof(wanted));
	ioctl(vcpu_fd, KVM_SET_MSRS, msrs);
}

int cpu_identify(const struct kvm *kvm, int vcpu_fd, unsigned index, unsigned cpu_count, struct err *err)
{
	AUTO_FREE struct kvm_cpuid2 *cpuid =
		mem_zalloc(1, sizeof(*cpuid) + LEAVES_MAX * sizeof(*cpuid->entries));
	struct core core = {
		.index = index,
		.count = cpu_count,
		.has_tsc_deadline = ioctl(kvm->fd, KVM_CHECK_EXTENSION, KVM_CAP_TSC_DEADLINE_TIMER) > 0,
	};
	uint32_t kept = 0;

	while (1U << core.id_bits < cpu_count)
		core.id_bits++;
	cpuid->nent = LEAVES_MAX - 6; /* leaves room for the topology */
	if (ioctl(kvm->fd, KVM_GET_SUPPORTED_CPUID, cpuid) < 0)
		return err_sys(err, "cannot ask KVM for the CPU's features");
	for (uint32_t i = 0; i < cpuid->nent; i++) {
		struct kvm_cpuid_entry2 leaf = cpuid->entries[i];

		adjust_leaf(&leaf, &core);
		if (leaf.function != LEAF_TOPOLOGY && leaf.function != LEAF_TOPOLOGY_V2)
			cpuid->entries[kept++] = leaf;
	}
	cpuid->nent = kept;
	add_topology(cpuid, LEAF_TOPOLOGY, &core);
	add_topology(cpuid, LEAF_TOPOLOGY_V2, &core);
	if (ioctl(vcpu_fd, KVM_SET_CPUID2, cpuid) < 0)
		return err_sys(err, "cannot set the features of vCPU %u", index);
	set_firmware_msrs(vcpu_fd);
	return 0;
}

/* Maps the first 4 GiB to themselves: a page for each of the two top levels, then four of large pages. */
static void write_page_tables(const struct ram *ram)
{
	uint64_t *top = ram_at(ram, PAGE_TABLES_ADDR, 6 * GUEST_PAGE_BYTES);
	uint64_t *gigabytes = top + TABLE_ENTRIES, *pages = gigabytes + TABLE_ENTRIES;

	top[0] = (PAGE_TABLES_ADDR + GUEST_PAGE_BYTES) | PAGE_WRITABLE;
	for (uint64_t i = 0; i < 4; i++)
		gigabytes[i] = (PAGE_TABLES_ADDR + (2 + i) * GUEST_PAGE_BYTES) | PAGE_WRITABLE;
	for (uint64_t i = 0; i < 4 * TABLE_ENTRIES; i++)
		pages[i] = i * 2 * MIB | PAGE_WRITABLE | PAGE_LARGE;
}

int cpu_enter_linux(int vcpu_fd, const struct ram *ram, uint64_t entry, struct err *err)
{
	static const uint64_t gdt[] = { 0, 0, 0x00af9b000000ffff, 0x00cf93000000ffff };
	struct kvm_segment code = { .limit = UINT32_MAX, .present = 1, .s = 1, .g = 1 }, data = code;
	struct kvm_regs regs = { .rip = entry, .rsi = BOOT_PARAMS_ADDR, .rsp = BOOT_STACK_ADDR, .rflags = 2 };
	struct kvm_sregs sregs;

	memcpy(ram_at(ram, GDT_ADDR, sizeof(gdt)), gdt, sizeof(gdt));
	write_page_tables(ram);
	if (ioctl(vcpu_fd, KVM_GET_SREGS, &sregs) < 0)
		return err_sys(err, "cannot read the first vCPU's registers");
	code.selector = SELECTOR_CODE;
	code.type = 0xb;
	code.l = 1;
	data.selector = SELECTOR_DATA;
	data.type = 0x3;
	data.db = 1;
	sregs.cs = code;
	sregs.ds = sregs.es = sregs.fs = sregs.gs = sregs.ss = data;
	sregs.gdt = (struct kvm_dtable){ .base = GDT_ADDR, .limit = sizeof(gdt) - 1 };
	sregs.idt = (struct kvm_dtable){ 0 };
	sregs.cr0 = X86_CR0_PE | X86_CR0_ET | X86_CR0_PG;
	sregs.cr3 = PAGE_TABLES_ADDR;
	sregs.cr4 = X86_CR4_PAE;
	sregs.efer = EFER_LONG_MODE;
	if (ioctl(vcpu_fd, KVM_SET_SREGS, &sregs) < 0 || ioctl(vcpu_fd, KVM_SET_REGS, &regs) < 0)
		return err_sys(err, "cannot set the first vCPU's registers");
	return 0;
}
