/*
 * Models of what KVM offers on several generations of server CPUs under several kernels, for tests of CPU
 * models. Only the features that distinguish them are included.
 */
#pragma once

#include "vmm-shim/x86/features.h"

enum generation {
	NEHALEM,
	HASWELL,
	CASCADE_LAKE,
	ICE_LAKE,
	SAPPHIRE_RAPIDS,
	GRANITE_RAPIDS,
	NAPLES,
	MILAN,
	GENOA,
	GENERATION_COUNT,
};

enum kernel {
	LINUX_5_10,
	LINUX_6_1,
	LINUX_6_18,
	KERNEL_COUNT,
};

#define BIT(n) (UINT64_C(1) << (n))

/*
 * Returns what KVM offers there, which the first release also showed its guests. It lasts until the test
 * ends.
 */
struct cpu_features *host_offer(enum generation generation, enum kernel kernel);
/* Returns the leaf, adding it if it is missing. */
struct kvm_cpuid_entry2 *host_leaf(struct cpu_features *host, uint32_t function, uint32_t index);
