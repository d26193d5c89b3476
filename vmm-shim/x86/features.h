/*
 * A CPU's features as plain data, and the table of the features that blkvm knows. Nothing here calls KVM.
 * model.h chooses which features a guest sees, and compat.h decides where the guest can be restored.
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
	CPU_XSAVE_BYTES = 4096, /* a snapshot's room for a vCPU's floating-point and vector registers */
};

struct cpu_leaves {
	uint32_t count;
	struct kvm_cpuid_entry2 each[CPU_LEAVES_MAX];
};

/* What a host's KVM offers, or what a guest has been shown. */
struct cpu_features {
	struct cpu_leaves leaves;
	uint64_t arch_capabilities; /* Intel's MSR that lists the CPU's speculation flaws */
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
	FEATURE_OPTIONAL, /* shown if the host has it; a guest that saw it cannot run without it */
	FEATURE_HINT,	  /* a guest that saw it runs correctly without it */
	FEATURE_IMMUNITY, /* says that the CPU lacks a flaw, so the guest omits its mitigation */
	FEATURE_FLAW,	  /* says that the CPU has a flaw, so the guest adds a mitigation */
};

struct feature {
	const char *name; /* mostly Linux's name for it */
	enum feature_word word;
	unsigned bit;
	enum feature_kind kind;
	enum cpu_model on_intel, on_amd; /* the first model that shows it */
	uint32_t xstate;		 /* the XSTATE_* registers that it needs */
};

/*
 * Sorted by word, and ended by an entry with no name. A feature that is not listed is never shown to a guest.
 */
extern const struct feature known_features[];

/* Returns the leaf that KVM would use for this CPUID query, or NULL. */
const struct kvm_cpuid_entry2 *features_leaf(const struct cpu_features *cpu, uint32_t function,
					     uint32_t index);
/* Returns 0 if the CPU lacks the leaf. */
uint64_t features_word(const struct cpu_features *cpu, enum feature_word word);
/* Does nothing if the CPU lacks the leaf. */
void features_set_word(struct cpu_features *cpu, enum feature_word word, uint64_t bits);
bool features_have(const struct cpu_features *cpu, const struct feature *feature);
/* The name must be in the table. */
const struct feature *feature_named(const char *name);

struct feature_text {
	char text[48];
};

/* Describes a bit by its place in CPUID, for a feature that has no name. */
struct feature_text feature_place(enum feature_word word, unsigned bit);
/* Returns the vendor's string, such as GenuineIntel. */
struct feature_text features_vendor(const struct cpu_features *cpu);
bool features_are_amd(const struct cpu_features *cpu);
unsigned features_address_bits(const struct cpu_features *cpu);
/*
 * Whether blkvm's first release booted this guest. That release showed a guest nearly all that KVM offered,
 * and the guest keeps those features through every later snapshot.
 */
bool features_are_unfiltered(const struct cpu_features *guest);
