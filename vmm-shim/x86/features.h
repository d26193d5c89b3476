/*
 * What a CPU tells software about itself, as plain data, and the table of the features that blkvm knows.
 * Nothing here calls KVM. model.h chooses what a guest sees, and compat.h says where it can be restored.
 */
#pragma once

#include <linux/kvm.h>

#include "base/util.h"

#define LEAF_FEATURES 1
#define LEAF_MORE_FEATURES 7
#define LEAF_XSAVE 0xd
#define LEAF_EXTENDED 0x80000000
#define LEAF_SIZES 0x80000008

enum {
	CPU_LEAVES_MAX = 256,
	CPU_XSAVE_BYTES = 4096, /* what a snapshot has for a vCPU's floating-point and vector registers */
};

struct cpu_leaves {
	uint32_t count;
	struct kvm_cpuid_entry2 each[CPU_LEAVES_MAX];
};

/* What a host's KVM offers, or what a guest has been shown. */
struct cpu_features {
	struct cpu_leaves leaves;
	uint64_t arch_capabilities; /* Intel's MSR of the flaws that the CPU has and lacks */
	uint32_t tsc_khz;	    /* 0 if it is not known */
	bool can_scale_tsc;
};

/* The values of --cpu. Each has all the features of those before it. */
enum cpu_model {
	CPU_V2,
	CPU_V3,
	CPU_V4,
	CPU_HOST,
	CPU_NO_MODEL,
};

/* The registers that hold feature bits, named by their CPUID leaf and subleaf. */
enum feature_word {
	WORD_1_ECX,
	WORD_1_EDX,
	WORD_7_EBX,
	WORD_7_ECX,
	WORD_7_EDX,
	WORD_7_1_EAX,
	WORD_7_1_EDX,
	WORD_XCR0,
	WORD_D_1_EAX,
	WORD_KVM,
	WORD_EXT_1_ECX,
	WORD_EXT_1_EDX,
	WORD_EXT_8_EBX,
	/* The first release did not compare the rest when it restored a snapshot. */
	WORD_7_2_EDX,
	WORD_EXT_7_EDX,
	WORD_EXT_21_EAX,
	WORD_EXT_21_ECX,
	WORD_ARCH_CAPABILITIES,
	WORD_COUNT,
};

/* Bits of XCR0: the groups of registers that XSAVE saves. KVM accepts each group only as a whole. */
enum {
	XSTATE_SSE = 0x3,
	XSTATE_AVX = XSTATE_SSE | 0x4,
	XSTATE_MPX = XSTATE_SSE | 0x18,
	XSTATE_AVX512 = XSTATE_AVX | 0xe0,
	XSTATE_PKRU = XSTATE_SSE | 0x200,
};

enum feature_kind {
	FEATURE_REQUIRED, /* a host without it cannot offer the baseline */
	FEATURE_OPTIONAL, /* shown if the host has it. A guest that saw it faults without it, as above. */
	FEATURE_HINT,	  /* a guest that saw it runs correctly without it */
	FEATURE_IMMUNITY, /* the CPU lacks a flaw, so the guest leaves out its defence */
	FEATURE_FLAW,	  /* the CPU has a flaw, so the guest adds a defence */
};

struct feature {
	const char *name; /* mostly as Linux has it */
	enum feature_word word;
	unsigned bit;
	enum feature_kind kind;
	enum cpu_model on_intel, on_amd; /* the first model that shows it */
	uint32_t xstate;		 /* the registers that it needs */
};

/* In the order of their words. The last has no name. A bit that is not here is never shown to a guest. */
extern const struct feature known_features[];

/* The one that KVM would use, or NULL. */
const struct kvm_cpuid_entry2 *features_leaf(const struct cpu_features *cpu, uint32_t function,
					     uint32_t index);
/* 0 if the CPU lacks the leaf. */
uint64_t features_word(const struct cpu_features *cpu, enum feature_word word);
/* Does nothing if the CPU lacks the leaf. */
void features_set_word(struct cpu_features *cpu, enum feature_word word, uint64_t bits);
bool features_have(const struct cpu_features *cpu, const struct feature *feature);
/* The name must be in the table. */
const struct feature *feature_named(const char *name);

struct feature_text {
	char text[48];
};

/* Where a bit is, for one that has no name. */
struct feature_text feature_place(enum feature_word word, unsigned bit);
/* Such as GenuineIntel. */
struct feature_text features_vendor(const struct cpu_features *cpu);
bool features_are_amd(const struct cpu_features *cpu);
unsigned features_address_bits(const struct cpu_features *cpu);
/*
 * Whether the first release booted this guest. That showed a guest nearly all that KVM offered, and the guest
 * keeps those features through every later snapshot.
 */
bool features_are_unfiltered(const struct cpu_features *guest);
