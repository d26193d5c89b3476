/* Builds a guest's CPUID from two allow-lists: leaf_rules below, and the features in known_features.c. */
#include "vmm-shim/x86/model.h"

#include <strings.h>

#include "base/wire.h"
#include "vmm-shim/kvm/layout.h"

#define ALL UINT32_MAX
#define LAST_BASIC_LEAF 0x1fU
#define LAST_FEATURES_SUBLEAF 2U
#define LAST_EXTENDED_LEAF 0x80000021U
#define AMD_COPIES_OF_LEAF_1 0x0183f1ff

enum {
	/* Far more than a CPU has, and leaves room for those that we add. */
	COPIED_LEAVES_MAX = CPU_LEAVES_MAX / 2,
	XSAVE_BASE_BYTES = 576, /* x87, SSE and the header */
	XSAVE_FIRST_COMPONENT = 2,
	XSAVE_ALIGNED = 2,	    /* in a component's ECX */
	BASELINE_ADDRESS_BITS = 39, /* Intel's desktop CPUs have no more */
};

static const char *const names[] = {
	[CPU_V2] = "x86-64-v2", [CPU_V3] = "x86-64-v3", [CPU_V4] = "x86-64-v4", [CPU_HOST] = "host"
};

/* The leaves that a guest sees, with masks of the bits copied from the host. Feature bits are added later. */
static const struct leaf_rule {
	uint32_t function, last_index;
	uint32_t eax, ebx, ecx, edx;
} leaf_rules[] = {
	{ 0, 0, ALL, ALL, ALL, ALL }, /* the maker */
	{ LEAF_FEATURES, 0, ALL, ALL },
	{ 2, 0, ALL, ALL, ALL, ALL },	/* caches */
	{ 4, ALL, ALL, ALL, ALL, ALL }, /* caches */
	{ 6, 0, 0x4 },			/* the APIC's timer never stops */
	{ LEAF_MORE_FEATURES, LAST_FEATURES_SUBLEAF },
	{ 0x40000000, 0, ALL, ALL, ALL, ALL }, /* KVM's signature */
	{ 0x40000001, 0 },
	{ LEAF_EXTENDED, 0, ALL, ALL, ALL, ALL },
	{ 0x80000001, 0, ALL, ALL, 0, AMD_COPIES_OF_LEAF_1 },
	{ 0x80000002, 0, ALL, ALL, ALL, ALL }, /* the name, in three leaves */
	{ 0x80000003, 0, ALL, ALL, ALL, ALL },
	{ 0x80000004, 0, ALL, ALL, ALL, ALL },
	{ 0x80000005, 0, ALL, ALL, ALL, ALL }, /* caches */
	{ 0x80000006, 0, ALL, ALL, ALL, ALL }, /* caches */
	{ 0x80000007, 0 },
	{ LEAF_SIZES, 0, 0xffffff },
	{ 0x80000019, 0, ALL, ALL },		 /* TLBs */
	{ 0x8000001a, 0, 0x7 },			 /* hints for tuning */
	{ 0x8000001d, ALL, ALL, ALL, ALL, ALL }, /* caches */
	{ 0x8000001e, 0 },			 /* topology */
	{ LAST_EXTENDED_LEAF, 0 },
};

int model_parse(const char *name, enum cpu_model *out, struct err *err)
{
	for (size_t i = 0; i < ARRAY_LEN(names); i++) {
		if (strcasecmp(name, names[i]) == 0) {
			*out = (enum cpu_model)i;
			return 0;
		}
	}
	return err_set(err, -EINVAL, "\"%s\" is not a CPU model; use host, x86-64-v2, x86-64-v3 or x86-64-v4",
		       name);
}

const char *model_name(enum cpu_model model)
{
	return names[model];
}

/* Returns the bits of XCR0 that the host offers and whose registers fit in a snapshot. */
static uint32_t savable_xstate(const struct cpu_features *host)
{
	uint32_t offered = (uint32_t)features_word(host, WORD_XCR0), savable = offered & XSTATE_SSE;

	for (uint32_t bit = XSAVE_FIRST_COMPONENT; bit < 32; bit++) {
		const struct kvm_cpuid_entry2 *part = features_leaf(host, LEAF_XSAVE, bit);

		if (part && part->eax && range_fits(part->ebx, part->eax, CPU_XSAVE_BYTES))
			savable |= offered & 1U << bit;
	}
	return features_have(host, feature_named("xsave")) ? savable : 0;
}

/*
 * Fills in one word for each enum feature_word. XCR0 gets only the registers that the chosen features need.
 */
static int choose_features(enum cpu_model model, const struct cpu_features *host, uint64_t *words,
			   struct err *err)
{
	uint32_t savable = savable_xstate(host);
	bool is_amd = features_are_amd(host);
	AUTO_BUF struct buf lacking = { 0 };
	enum cpu_model first_missed = CPU_HOST;

	for (const struct feature *feature = known_features; feature->name; feature++) {
		enum cpu_model first = is_amd ? feature->on_amd : feature->on_intel;

		if (model < first)
			continue;
		if (features_have(host, feature) && !(feature->xstate & ~savable)) {
			words[feature->word] |= UINT64_C(1) << feature->bit;
			words[WORD_XCR0] |= feature->xstate;
		} else if (feature->kind == FEATURE_REQUIRED && model != CPU_HOST) {
			buf_printf(&lacking, ", %s", feature->name);
			first_missed = MIN(first_missed, first);
		}
	}
	if (!lacking.len)
		return 0;
	return err_set(err, -ENOTSUP, "this CPU lacks %s, which %s needs; use --cpu %s",
		       (const char *)lacking.data + 2, names[model],
		       names[first_missed == CPU_V2 ? CPU_HOST : first_missed - 1]);
}

/*
 * A snapshot restores only on a CPU with at least as many physical address bits, so a baseline shows few. It
 * shows one more than the memory needs, as Linux's L1TF mitigation reserves the upper half of the addresses.
 */
static uint32_t baseline_address_sizes(const struct cpu_features *host, uint64_t memory_bytes)
{
	uint32_t bits = BASELINE_ADDRESS_BITS;

	while (UINT64_C(1) << (bits - 1) < memory_bytes + (HIGH_RAM_ADDR - LOW_RAM_MAX))
		bits++;
	return 48 << 8 | MIN(bits, features_address_bits(host));
}

static const struct leaf_rule *find_rule(const struct kvm_cpuid_entry2 *leaf)
{
	for (size_t i = 0; i < ARRAY_LEN(leaf_rules); i++) {
		if (leaf_rules[i].function == leaf->function && leaf->index <= leaf_rules[i].last_index)
			return &leaf_rules[i];
	}
	return NULL;
}

static void copy_leaves(enum cpu_model model, uint64_t memory_bytes, const struct cpu_features *host,
			struct cpu_leaves *out)
{
	for (uint32_t i = 0; i < host->leaves.count && out->count < COPIED_LEAVES_MAX; i++) {
		const struct kvm_cpuid_entry2 *from = &host->leaves.each[i];
		const struct leaf_rule *rule = find_rule(from);
		struct kvm_cpuid_entry2 leaf = *from;

		if (!rule)
			continue;
		leaf.eax &= rule->eax;
		leaf.ebx &= rule->ebx;
		leaf.ecx &= rule->ecx;
		leaf.edx &= rule->edx;
		if (leaf.function == 0)
			leaf.eax = MIN(from->eax, LAST_BASIC_LEAF);
		else if (leaf.function == LEAF_EXTENDED)
			leaf.eax = MIN(from->eax, LAST_EXTENDED_LEAF);
		else if (leaf.function == LEAF_MORE_FEATURES && leaf.index == 0)
			leaf.eax = MIN(from->eax, LAST_FEATURES_SUBLEAF);
		else if (leaf.function == LEAF_SIZES && model != CPU_HOST)
			leaf.eax = baseline_address_sizes(host, memory_bytes);
		out->each[out->count++] = leaf;
	}
}

static void describe_xsave(const struct cpu_features *host, uint64_t xcr0, struct cpu_leaves *out)
{
	struct kvm_cpuid_entry2 *first = &out->each[out->count];
	uint32_t size_bytes = XSAVE_BASE_BYTES;

	if (!xcr0)
		return;
	for (uint32_t index = 0; index < 32; index++) {
		const struct kvm_cpuid_entry2 *from = features_leaf(host, LEAF_XSAVE, index);
		struct kvm_cpuid_entry2 *leaf = &out->each[out->count];

		if (!from || !(xcr0 >> index & 1))
			continue;
		out->count++;
		*leaf = (struct kvm_cpuid_entry2){ .function = LEAF_XSAVE,
						   .index = index,
						   .flags = from->flags };
		if (index < XSAVE_FIRST_COMPONENT)
			continue;
		leaf->eax = from->eax;
		leaf->ebx = from->ebx;
		leaf->ecx = from->ecx & XSAVE_ALIGNED;
		size_bytes = MAX(size_bytes, from->ebx + from->eax);
	}
	/* EBX of the first two subleaves depends on the guest's XCR0, and KVM keeps it up to date. */
	first->ecx = size_bytes;
}

int model_apply(enum cpu_model model, uint64_t memory_bytes, const struct cpu_features *host,
		struct cpu_features *guest, struct err *err)
{
	uint64_t words[WORD_COUNT] = { 0 };
	int rc = choose_features(model, host, words, err);

	if (rc < 0)
		return rc;
	*guest = (struct cpu_features){ .tsc_khz = host->tsc_khz };
	copy_leaves(model, memory_bytes, host, &guest->leaves);
	describe_xsave(host, words[WORD_XCR0], &guest->leaves);
	for (enum feature_word word = 0; word < WORD_COUNT; word++)
		features_set_word(guest, word, features_word(guest, word) | words[word]);
	if (!features_have(guest, feature_named("arch_capabilities")))
		guest->arch_capabilities = 0;
	return 0;
}
