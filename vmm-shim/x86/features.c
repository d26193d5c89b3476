#include "vmm-shim/x86/features.h"

#include <ctype.h>
#include <string.h>

#include "base/wire.h"

#define REFUSAL "it was taken on an incompatible CPU: "
#define LEAF_SIZES 0x80000008

enum reg {
	EAX,
	EBX,
	ECX,
	EDX
};

/* clang-format off */
/* Names go from bit 0 up, as /proc/cpuinfo has them. A dash has no name, and a dot is the guest's own doing. */
static const struct word {
	uint32_t leaf, index;
	enum reg reg;
	const char *names;
} words[] = {
	{ 1, 0, ECX, "sse3 pclmulqdq dtes64 monitor ds_cpl vmx smx est tm2 ssse3 cid sdbg fma cx16 xtpr pdcm - pcid "
		     "dca sse4_1 sse4_2 x2apic movbe popcnt tsc_deadline_timer aes xsave . avx f16c rdrand" },
	{ 1, 0, EDX, "fpu vme de pse tsc msr pae mce cx8 . - sep mtrr pge mca cmov pat pse36 pn clflush - dts acpi "
		     "mmx fxsr sse sse2 ss ht" },
	{ 7, 0, EBX, "fsgsbase tsc_adjust sgx bmi1 hle avx2 - smep bmi2 erms invpcid rtm cqm - mpx rdt_a avx512f "
		     "avx512dq rdseed adx smap avx512ifma - clflushopt clwb intel_pt avx512pf avx512er avx512cd "
		     "sha_ni avx512bw avx512vl" },
	{ 7, 0, ECX, "- avx512vbmi umip pku . waitpkg avx512_vbmi2 shstk gfni vaes vpclmulqdq avx512_vnni "
		     "avx512_bitalg tme avx512_vpopcntdq - la57 - - - - - rdpid - bus_lock_detect cldemote - movdiri "
		     "movdir64b enqcmd" },
	{ 7, 0, EDX, "- - avx512_4vnniw avx512_4fmaps fsrm - - - avx512_vp2intersect - md_clear - - - serialize - "
		     "tsxldtrk - pconfig arch_lbr ibt - amx_bf16 avx512_fp16 amx_tile amx_int8 spec_ctrl intel_stibp "
		     "flush_l1d arch_capabilities - spec_ctrl_ssbd" },
	{ 7, 1, EAX, "sha512 sm3 sm4 - avx_vnni avx512_bf16" },
	{ 7, 1, EDX, "" },
	{ 0xd, 0, EAX, "" },
	{ 0xd, 1, EAX, "xsaveopt xsavec xgetbv1 xsaves xfd" },
	{ 0x40000001, 0, EAX, "kvmclock - - kvmclock2 kvm_async_pf kvm_steal_time kvm_pv_eoi kvm_pv_unhalt" },
	{ 0x80000001, 0, ECX, "lahf_lm cmp_legacy svm extapic cr8_legacy abm sse4a misalignsse 3dnowprefetch osvw "
			      "ibs xop - - lwp - fma4 - - - - tbm topoext perfctr_core" },
	{ 0x80000001, 0, EDX, "- - - - - - - - - . - syscall - - - - - - - - nx - mmxext - - fxsr_opt pdpe1gb rdtscp "
			      "- lm 3dnowext 3dnow" },
	{ LEAF_SIZES, 0, EBX, "clzero - xsaveerptr - rdpru - - - - wbnoinvd - - ibpb - ibrs stibp - - - - - - - - "
			      "ssbd virt_ssbd" },
};
/* clang-format on */

static uint32_t find_word(const struct cpu_leaves *leaves, uint32_t function, uint32_t index, enum reg reg)
{
	for (const struct kvm_cpuid_entry2 *leaf = leaves->each; leaf < leaves->each + leaves->count;
	     leaf++) {
		if (leaf->function == function && leaf->index == index)
			return (const uint32_t[]){ leaf->eax, leaf->ebx, leaf->ecx, leaf->edx }[reg];
	}
	return 0;
}

struct maker {
	char name[13];
};

static struct maker find_maker(const struct cpu_leaves *leaves)
{
	const uint32_t letters[] = { find_word(leaves, 0, 0, EBX), find_word(leaves, 0, 0, EDX),
				     find_word(leaves, 0, 0, ECX) };
	struct maker maker = { 0 };

	memcpy(maker.name, letters, sizeof(letters));
	for (size_t i = 0; i < sizeof(letters); i++)
		maker.name[i] = isprint((unsigned char)maker.name[i]) ? maker.name[i] : '?';
	return maker;
}

static void name_bits(const struct word *word, uint32_t bits, struct buf *out)
{
	const char *name = word->names;

	for (unsigned bit = 0; bit < 32; bit++) {
		int len = (int)strcspn(name, " ");

		if ((bits >> bit & 1) && isalnum((unsigned char)name[0]))
			buf_printf(out, ", %.*s", len, name);
		else if ((bits >> bit & 1) && name[0] != '.')
			buf_printf(out, ", bit %u of E%cX in CPUID leaf %#x.%u", bit, 'A' + word->reg,
				   word->leaf, word->index);
		name += len + (name[len] == ' ');
	}
}

int features_check(const struct cpu_leaves *saved, const struct cpu_leaves *here, struct err *err)
{
	uint32_t saved_bits = find_word(saved, LEAF_SIZES, 0, EAX) & UINT8_MAX;
	uint32_t here_bits = find_word(here, LEAF_SIZES, 0, EAX) & UINT8_MAX;
	struct maker saved_maker = find_maker(saved), here_maker = find_maker(here);
	AUTO_BUF struct buf lacking = { 0 };

	if (strcmp(saved_maker.name, here_maker.name) != 0)
		return err_set(err, -ENOTSUP, REFUSAL "that was %s, and this is %s", saved_maker.name,
			       here_maker.name);
	for (const struct word *word = words; word < words + ARRAY_LEN(words); word++)
		name_bits(word,
			  find_word(saved, word->leaf, word->index, word->reg) &
				  ~find_word(here, word->leaf, word->index, word->reg),
			  &lacking);
	if (lacking.len)
		return err_set(err, -ENOTSUP, REFUSAL "this one lacks %s", (const char *)lacking.data + 2);
	if (saved_bits > here_bits)
		return err_set(err, -ENOTSUP, REFUSAL "that had %u bits of physical address, and this has %u",
			       saved_bits, here_bits);
	return 0;
}
