/*
 * Tables of real CPUs' features. Bits are numbered as in the vendors' manuals, to cross-check blkvm's table.
 */
#include "tests/vmm-shim/hosts.h"

#include <string.h>

#include "base/mem.h"
#include "tests/rig/rig.h"

#define SPAN(first, last) (BIT((last) + 1) - BIT(first))
#define AVX512_FOUNDATION (BIT(16) | BIT(17) | BIT(28) | BIT(30) | BIT(31))

/* clang-format off */
static const struct addition {
	enum generation first_intel, first_amd; /* GENERATION_COUNT if no CPU of that vendor has it */
	enum kernel first_kernel;
	enum feature_word word;
	uint64_t bits;
} additions[] = {
#define NONE GENERATION_COUNT
	/* x86-64-v2, and what KVM emulates. */
	{ NEHALEM, NAPLES, LINUX_5_10, WORD_1_EDX, SPAN(0, 9) | SPAN(11, 17) | BIT(19) | SPAN(23, 26) | BIT(28) },
	{ NEHALEM, NAPLES, LINUX_5_10, WORD_1_ECX, BIT(0) | BIT(9) | BIT(13) | SPAN(19, 21) | SPAN(23, 24) | BIT(31) },
	{ NEHALEM, NAPLES, LINUX_5_10, WORD_EXT_1_ECX, BIT(0) },
	{ NEHALEM, NAPLES, LINUX_5_10, WORD_EXT_1_EDX, BIT(11) | BIT(20) | BIT(27) | BIT(29) },
	{ NEHALEM, NAPLES, LINUX_5_10, WORD_KVM, 0x1007efb },
	{ NEHALEM, NAPLES, LINUX_5_10, WORD_7_EDX, BIT(29) },
	/* x86-64-v3, with AES and RDRAND. */
	{ HASWELL, NAPLES, LINUX_5_10, WORD_1_ECX, BIT(1) | BIT(12) | BIT(22) | SPAN(25, 26) | SPAN(28, 30) },
	{ HASWELL, NAPLES, LINUX_5_10, WORD_7_EBX, BIT(0) | BIT(3) | BIT(5) | SPAN(7, 8) },
	{ HASWELL, NAPLES, LINUX_5_10, WORD_EXT_1_ECX, BIT(5) },
	{ HASWELL, NAPLES, LINUX_5_10, WORD_XCR0, SPAN(0, 2) },
	{ HASWELL, NAPLES, LINUX_5_10, WORD_D_1_EAX, BIT(0) },
	/* x86-64-v4. */
	{ CASCADE_LAKE, GENOA, LINUX_5_10, WORD_7_EBX, AVX512_FOUNDATION },
	{ CASCADE_LAKE, GENOA, LINUX_5_10, WORD_XCR0, SPAN(5, 7) },
	/* PCID; SMAP, ADX and XSAVEC; protection keys; SHA; VBMI and LA57; AVX-VNNI; PREFETCHI. */
	{ HASWELL, MILAN, LINUX_5_10, WORD_1_ECX, BIT(17) },
	{ CASCADE_LAKE, NAPLES, LINUX_5_10, WORD_7_EBX, SPAN(18, 20) },
	{ CASCADE_LAKE, NAPLES, LINUX_5_10, WORD_D_1_EAX, SPAN(1, 2) },
	{ CASCADE_LAKE, MILAN, LINUX_5_10, WORD_7_ECX, BIT(3) },
	{ CASCADE_LAKE, MILAN, LINUX_5_10, WORD_XCR0, BIT(9) },
	{ ICE_LAKE, NAPLES, LINUX_5_10, WORD_7_EBX, BIT(29) },
	{ ICE_LAKE, GENOA, LINUX_5_10, WORD_7_ECX, BIT(1) | BIT(16) },
	{ SAPPHIRE_RAPIDS, NONE, LINUX_5_10, WORD_7_1_EAX, BIT(4) },
	{ GRANITE_RAPIDS, NONE, LINUX_6_18, WORD_7_1_EDX, BIT(14) },
	/* Self-snoop, which Linux turns off on Nehalem. */
	{ HASWELL, NONE, LINUX_5_10, WORD_1_EDX, BIT(27) },
	/* Intel's and AMD's controls of speculation, and their immunities. */
	{ NEHALEM, NONE, LINUX_5_10, WORD_7_EDX, SPAN(26, 27) | BIT(31) },
	{ CASCADE_LAKE, NONE, LINUX_5_10, WORD_ARCH_CAPABILITIES, SPAN(0, 1) | BIT(5) | BIT(7) },
	{ SAPPHIRE_RAPIDS, NONE, LINUX_5_10, WORD_ARCH_CAPABILITIES, SPAN(13, 15) },
	{ SAPPHIRE_RAPIDS, NONE, LINUX_6_1, WORD_7_2_EDX, BIT(4) },
	{ NONE, NAPLES, LINUX_5_10, WORD_EXT_8_EBX, BIT(12) | BIT(25) },
	{ NONE, MILAN, LINUX_5_10, WORD_EXT_8_EBX, SPAN(14, 15) | BIT(24) },
	{ NONE, MILAN, LINUX_5_10, WORD_EXT_21_EAX, BIT(6) },
	{ NONE, GENOA, LINUX_6_18, WORD_EXT_21_EAX, BIT(8) },
	/* State that a snapshot does not save: PDCM and counters, DS, WAITPKG, AMX, CET and AVX10. */
	{ NEHALEM, NONE, LINUX_5_10, WORD_1_ECX, BIT(15) },
	{ NONE, NAPLES, LINUX_5_10, WORD_EXT_1_ECX, BIT(23) },
	{ ICE_LAKE, NONE, LINUX_6_18, WORD_1_ECX, BIT(2) },
	{ ICE_LAKE, NONE, LINUX_6_18, WORD_1_EDX, BIT(21) },
	{ SAPPHIRE_RAPIDS, NONE, LINUX_5_10, WORD_7_ECX, BIT(5) },
	{ SAPPHIRE_RAPIDS, NONE, LINUX_6_1, WORD_7_EDX, BIT(22) | SPAN(24, 25) },
	{ SAPPHIRE_RAPIDS, NONE, LINUX_6_1, WORD_D_1_EAX, BIT(4) },
	{ SAPPHIRE_RAPIDS, MILAN, LINUX_6_18, WORD_7_ECX, BIT(7) },
	{ SAPPHIRE_RAPIDS, NONE, LINUX_6_18, WORD_7_EDX, BIT(20) },
	{ GRANITE_RAPIDS, NONE, LINUX_6_18, WORD_7_1_EDX, BIT(19) },
};

static const struct component {
	uint32_t bit, bytes, intel_offset, amd_offset;
} components[] = {
	{ 2, 256, 576, 576 }, { 3, 64, 960 }, { 4, 64, 1024 }, { 5, 64, 1088, 832 }, { 6, 512, 1152, 896 },
	{ 7, 1024, 1664, 1408 }, { 9, 8, 2688, 2432 }, { 17, 64, 2752 }, { 18, 8192, 2816 },
};
/* clang-format on */

struct kvm_cpuid_entry2 *host_leaf(struct cpu_features *host, uint32_t function, uint32_t index)
{
	bool has_subleaves = function == LEAF_MORE_FEATURES || function == LEAF_XSAVE;

	if (!features_leaf(host, function, index))
		host->leaves.each[host->leaves.count++] = (struct kvm_cpuid_entry2){
			function, index, .flags = has_subleaves ? KVM_CPUID_FLAG_SIGNIFCANT_INDEX : 0
		};
	return (struct kvm_cpuid_entry2 *)features_leaf(host, function, index);
}

static void add(struct cpu_features *host, enum feature_word word, uint64_t bits)
{
	features_set_word(host, word, features_word(host, word) | bits);
}

static void add_leaves(struct cpu_features *host, bool is_amd)
{
	static const uint32_t leaves[][2] = { { 1 },	      { 3 },	      { 7 },	      { 7, 1 },
					      { 7, 2 },	      { 0xa },	      { 0xd },	      { 0xd, 1 },
					      { 0x1d },	      { 0x24 },	      { 0x40000001 }, { 0x80000001 },
					      { 0x80000008 }, { 0x80000021 }, { 0x80000022 } };
	struct kvm_cpuid_entry2 *first = host_leaf(host, 0, 0);
	const char *maker = is_amd ? "AuthenticAMD" : "GenuineIntel";

	first->eax = 0x24;
	memcpy(&first->ebx, maker, 4);
	memcpy(&first->edx, maker + 4, 4);
	memcpy(&first->ecx, maker + 8, 4);
	for (size_t i = 0; i < ARRAY_LEN(leaves); i++)
		host_leaf(host, leaves[i][0], leaves[i][1]);
	for (const struct component *part = components; part < components + ARRAY_LEN(components); part++) {
		host_leaf(host, LEAF_XSAVE, part->bit)->eax = part->bytes;
		host_leaf(host, LEAF_XSAVE, part->bit)->ebx = is_amd ? part->amd_offset : part->intel_offset;
	}
}

/* Adds the features that appeared in one CPU generation or kernel and were dropped in a later one. */
static void add_passing_features(struct cpu_features *host, enum generation generation, enum kernel kernel)
{
	if (generation == CASCADE_LAKE) {
		add(host, WORD_7_EBX, BIT(14)); /* MPX */
		add(host, WORD_XCR0, SPAN(3, 4));
	}
	/* The configuration of AMX's tiles, without the tiles. */
	if ((generation == SAPPHIRE_RAPIDS || generation == GRANITE_RAPIDS) && kernel == LINUX_6_1)
		add(host, WORD_XCR0, BIT(17));
	if (generation >= MILAN && kernel < LINUX_6_18)
		add(host, WORD_7_EDX, BIT(26)); /* Intel's SPEC_CTRL */
}

struct cpu_features *host_offer(enum generation generation, enum kernel kernel)
{
	static const unsigned address_bits[GENERATION_COUNT] = { 40, 46, 46, 46, 46, 52, 48, 48, 52 };
	struct cpu_features *host = rig_keep(NEW(struct cpu_features));
	bool is_amd = generation >= NAPLES;

	add_leaves(host, is_amd);
	for (const struct addition *row = additions; row < additions + ARRAY_LEN(additions); row++) {
		if (generation >= (is_amd ? row->first_amd : row->first_intel) && kernel >= row->first_kernel)
			add(host, row->word, row->bits);
	}
	add_passing_features(host, generation, kernel);
	if (features_word(host, WORD_7_ECX) & BIT(7))
		host_leaf(host, LEAF_XSAVE, 1)->ecx = SPAN(11, 12); /* CET's supervisor state */
	host_leaf(host, LEAF_SIZES, 0)->eax =
		(features_word(host, WORD_7_ECX) & BIT(16) ? 57 : 48) << 8 | address_bits[generation];
	host->tsc_khz = 2500000;
	host->can_scale_tsc = generation > HASWELL;
	return host;
}
