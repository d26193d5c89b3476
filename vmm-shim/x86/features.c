/* Finds feature bits in a list of CPUID leaves. */
#include "vmm-shim/x86/features.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

#include "base/check.h"

#define LEAF_SERIAL_NUMBER 3

enum reg {
	EAX,
	EBX,
	ECX,
	EDX
};

static const struct place {
	uint32_t leaf, index;
	enum reg reg;
} places[WORD_ARCH_CAPABILITIES] = {
	[WORD_1_ECX] = { LEAF_FEATURES, 0, ECX },
	[WORD_1_EDX] = { LEAF_FEATURES, 0, EDX },
	[WORD_7_EBX] = { LEAF_MORE_FEATURES, 0, EBX },
	[WORD_7_ECX] = { LEAF_MORE_FEATURES, 0, ECX },
	[WORD_7_EDX] = { LEAF_MORE_FEATURES, 0, EDX },
	[WORD_7_1_EAX] = { LEAF_MORE_FEATURES, 1, EAX },
	[WORD_7_1_EDX] = { LEAF_MORE_FEATURES, 1, EDX },
	[WORD_7_2_EDX] = { LEAF_MORE_FEATURES, 2, EDX },
	[WORD_XCR0] = { LEAF_XSAVE, 0, EAX },
	[WORD_D_1_EAX] = { LEAF_XSAVE, 1, EAX },
	[WORD_KVM] = { 0x40000001, 0, EAX },
	[WORD_EXT_1_ECX] = { 0x80000001, 0, ECX },
	[WORD_EXT_1_EDX] = { 0x80000001, 0, EDX },
	[WORD_EXT_7_EDX] = { 0x80000007, 0, EDX },
	[WORD_EXT_8_EBX] = { LEAF_SIZES, 0, EBX },
	[WORD_EXT_21_EAX] = { 0x80000021, 0, EAX },
	[WORD_EXT_21_ECX] = { 0x80000021, 0, ECX },
};

const struct kvm_cpuid_entry2 *features_leaf(const struct cpu_features *cpu, uint32_t function,
					     uint32_t index)
{
	for (uint32_t i = 0; i < cpu->leaves.count; i++) {
		const struct kvm_cpuid_entry2 *leaf = &cpu->leaves.each[i];

		if (leaf->function == function &&
		    (leaf->index == index || !(leaf->flags & KVM_CPUID_FLAG_SIGNIFCANT_INDEX)))
			return leaf;
	}
	return NULL;
}

static const uint32_t *find_register(const struct cpu_features *cpu, enum feature_word word)
{
	const struct kvm_cpuid_entry2 *leaf = features_leaf(cpu, places[word].leaf, places[word].index);

	if (!leaf)
		return NULL;
	return (const uint32_t *[]){ &leaf->eax, &leaf->ebx, &leaf->ecx, &leaf->edx }[places[word].reg];
}

uint64_t features_word(const struct cpu_features *cpu, enum feature_word word)
{
	const uint32_t *bits;

	if (word == WORD_ARCH_CAPABILITIES)
		return cpu->arch_capabilities;
	bits = find_register(cpu, word);
	return bits ? *bits : 0;
}

void features_set_word(struct cpu_features *cpu, enum feature_word word, uint64_t bits)
{
	uint32_t *old;

	if (word == WORD_ARCH_CAPABILITIES) {
		cpu->arch_capabilities = bits;
		return;
	}
	old = (uint32_t *)find_register(cpu, word);
	if (old)
		*old = (uint32_t)bits;
}

bool features_have(const struct cpu_features *cpu, const struct feature *feature)
{
	return features_word(cpu, feature->word) >> feature->bit & 1;
}

const struct feature *feature_named(const char *name)
{
	const struct feature *feature = known_features;

	while (feature->name && strcmp(feature->name, name) != 0)
		feature++;
	ASSERT(feature->name);
	return feature;
}

struct feature_text feature_place(enum feature_word word, unsigned bit)
{
	struct feature_text place;

	ASSERT(word < ARRAY_LEN(places));
	snprintf(place.text, sizeof(place.text), "bit %u of E%cX in CPUID leaf %#x.%u", bit,
		 'A' + places[word].reg, places[word].leaf, places[word].index);
	return place;
}

struct feature_text features_vendor(const struct cpu_features *cpu)
{
	const struct kvm_cpuid_entry2 *leaf = features_leaf(cpu, 0, 0);
	const uint32_t letters[] = { leaf ? leaf->ebx : 0, leaf ? leaf->edx : 0, leaf ? leaf->ecx : 0 };
	struct feature_text vendor = { 0 };

	memcpy(vendor.text, letters, sizeof(letters));
	for (size_t i = 0; i < sizeof(letters); i++)
		vendor.text[i] = isprint((unsigned char)vendor.text[i]) ? vendor.text[i] : '?';
	return vendor;
}

bool features_are_amd(const struct cpu_features *cpu)
{
	struct feature_text vendor = features_vendor(cpu);

	return strcmp(vendor.text, "AuthenticAMD") == 0 || strcmp(vendor.text, "HygonGenuine") == 0;
}

unsigned features_address_bits(const struct cpu_features *cpu)
{
	const struct kvm_cpuid_entry2 *leaf = features_leaf(cpu, LEAF_SIZES, 0);

	return leaf ? leaf->eax & UINT8_MAX : 0;
}

/* KVM offers this leaf, empty, on every CPU. All our models drop it, so only an unfiltered guest has it. */
bool features_are_unfiltered(const struct cpu_features *guest)
{
	return features_leaf(guest, LEAF_SERIAL_NUMBER, 0) != NULL;
}
