/*
 * Adds each core's topology to the CPUID leaves, and builds the page tables and segments for a 64-bit boot.
 */
#include "vmm-shim/x86/cpu.h"

#include <asm/processor-flags.h>
#include <linux/kvm.h>
#include <string.h>
#include <sys/ioctl.h>

#include "base/mem.h"
#include "vmm-shim/kvm/layout.h"
#include "vmm-shim/x86/msrs.h"

enum {
	SELECTOR_CODE = 0x10,
	SELECTOR_DATA = 0x18,
	EFER_LONG_MODE = 1 << 8 | 1 << 10,
	PAGE_WRITABLE = 0x3,
	PAGE_LARGE = 0x80,
	TABLE_ENTRIES = 512,
};

#define LEAF_CACHES 4
#define LEAF_TOPOLOGY 0xb
#define LEAF_TOPOLOGY_V2 0x1f
#define LEAF_AMD_CACHES 0x8000001d
#define LEAF_AMD_TOPOLOGY 0x8000001e

/* Ubuntu 22.04's headers lack these. */
#ifndef KVM_CAP_PMU_CAPABILITY
#define KVM_CAP_PMU_CAPABILITY 212
#define KVM_PMU_CAP_DISABLE 1
#endif

struct core {
	uint32_t index, count;
	uint32_t id_bits; /* the bits of an APIC id that number the core */
};

static void set_bits(uint32_t *word, unsigned first, unsigned count, uint32_t value)
{
	uint32_t mask = ((1U << count) - 1) << first;

	*word = (*word & ~mask) | (value << first & mask);
}

/* Only the level-3 cache is shared between cores. */
static void describe_cache(struct kvm_cpuid_entry2 *leaf, const struct core *core)
{
	set_bits(&leaf->eax, 14, 12, (leaf->eax >> 5 & 7) < 3 ? 0 : core->count - 1);
	if (leaf->function == LEAF_CACHES && (leaf->eax & 0x1f))
		set_bits(&leaf->eax, 26, 6, core->count - 1);
}

static void place_core(struct kvm_cpuid_entry2 *leaf, const struct core *core)
{
	switch (leaf->function) {
	case LEAF_FEATURES:
		set_bits(&leaf->ebx, 24, 8, core->index);
		set_bits(&leaf->ebx, 16, 8, 1U << core->id_bits);
		break;
	case LEAF_CACHES:
	case LEAF_AMD_CACHES:
		describe_cache(leaf, core);
		break;
	case LEAF_SIZES:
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

/* Adds three subleaves: one thread in each core, the cores in the package, and the end of the list. */
static void add_topology(struct cpu_leaves *leaves, uint32_t function, const struct core *core)
{
	const uint32_t levels[][3] = { { 0, 1, 1 }, { core->id_bits, core->count, 2 }, { 0, 0, 0 } };

	for (uint32_t i = 0; i < ARRAY_LEN(levels); i++)
		leaves->each[leaves->count++] = (struct kvm_cpuid_entry2){
			.function = function,
			.index = i,
			.flags = KVM_CPUID_FLAG_SIGNIFCANT_INDEX,
			.eax = levels[i][0],
			.ebx = levels[i][1],
			.ecx = levels[i][2] << 8 | i,
			.edx = core->index,
		};
}

/* Sets the MSRs that firmware would have set. Failures are ignored, as a CPU may lack one of them. */
static void set_firmware_msrs(int vcpu_fd)
{
	struct kvm_msr_entry wanted[] = {
		{ .index = 0x2ff, .data = 0x806 }, /* memory is write-back by default */
		{ .index = 0x1a0, .data = 1 },	   /* fast string instructions */
	};

	msrs_transfer(vcpu_fd, KVM_SET_MSRS, wanted, ARRAY_LEN(wanted));
}

int cpu_transfer_leaves(int fd, unsigned long request, struct cpu_leaves *leaves)
{
	AUTO_FREE struct kvm_cpuid2 *cpuid = mem_zalloc(1, sizeof(*cpuid) + sizeof(leaves->each));

	cpuid->nent = leaves->count;
	if (request == KVM_SET_CPUID2)
		memcpy(cpuid->entries, leaves->each, leaves->count * sizeof(*leaves->each));
	if (ioctl(fd, request, cpuid) < 0)
		return -1;
	leaves->count = cpuid->nent;
	memcpy(leaves->each, cpuid->entries, leaves->count * sizeof(*leaves->each));
	return 0;
}

static void set_feature(struct cpu_features *cpu, const char *name, bool is_on)
{
	const struct feature *feature = feature_named(name);

	features_set_word(cpu, feature->word,
			  (features_word(cpu, feature->word) & ~(UINT64_C(1) << feature->bit)) |
				  (uint64_t)is_on << feature->bit);
}

int cpu_ask_host(const struct kvm *kvm, int vcpu_fd, struct cpu_features *host, struct err *err)
{
	struct kvm_msr_entry flaws = { .index = MSR_ARCH_CAPABILITIES };
	int khz = ioctl(vcpu_fd, KVM_GET_TSC_KHZ, 0);

	host->leaves.count = CPU_LEAVES_MAX;
	if (cpu_transfer_leaves(kvm->fd, KVM_GET_SUPPORTED_CPUID, &host->leaves) < 0)
		return err_sys(err, "cannot ask KVM for the CPU's features");
	host->arch_capabilities = msrs_transfer(kvm->fd, KVM_GET_MSRS, &flaws, 1) ? flaws.data : 0;
	host->tsc_khz = (uint32_t)MAX(khz, 0);
	host->can_scale_tsc = ioctl(kvm->fd, KVM_CHECK_EXTENSION, KVM_CAP_TSC_CONTROL) > 0;
	set_feature(host, "hypervisor", true);
	set_feature(host, "ht", true);
	set_feature(host, "tsc_deadline_timer",
		    ioctl(kvm->fd, KVM_CHECK_EXTENSION, KVM_CAP_TSC_DEADLINE_TIMER) > 0);
	/* Nested virtualisation is much of KVM's attack surface, so not even a forged snapshot gets it. */
	set_feature(host, "vmx", false);
	set_feature(host, "svm", false);
	return 0;
}

/* This fails before Linux 5.18. An AMD guest then has four counters, which a snapshot saves. */
void cpu_disable_counters(const struct kvm *kvm)
{
	ioctl(kvm->vm_fd, KVM_ENABLE_CAP,
	      &(struct kvm_enable_cap){ .cap = KVM_CAP_PMU_CAPABILITY, .args = { KVM_PMU_CAP_DISABLE } });
}

int cpu_identify(const struct cpu_features *guest, int vcpu_fd, unsigned index, unsigned cpu_count,
		 struct err *err)
{
	AUTO_FREE struct cpu_leaves *leaves = mem_dup(&guest->leaves, sizeof(*leaves));
	struct kvm_msr_entry flaws = { .index = MSR_ARCH_CAPABILITIES, .data = guest->arch_capabilities };
	struct core core = { .index = index, .count = cpu_count };

	while (1U << core.id_bits < cpu_count)
		core.id_bits++;
	for (uint32_t i = 0; i < leaves->count; i++)
		place_core(&leaves->each[i], &core);
	add_topology(leaves, LEAF_TOPOLOGY, &core);
	add_topology(leaves, LEAF_TOPOLOGY_V2, &core);
	if (cpu_transfer_leaves(vcpu_fd, KVM_SET_CPUID2, leaves) < 0)
		return err_sys(err, "cannot set the features of vCPU %u", index);
	if (features_have(guest, feature_named("arch_capabilities")) &&
	    !msrs_transfer(vcpu_fd, KVM_SET_MSRS, &flaws, 1))
		return err_set(err, -EIO, "KVM refuses to tell vCPU %u of the CPU's flaws", index);
	set_firmware_msrs(vcpu_fd);
	return 0;
}

/*
 * Identity-maps the first 4 GiB, with a table for each of the two top levels and four tables of 2 MiB pages.
 */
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
