/* Whether a guest that has seen one CPU can go on with another. It only compares CPUID leaves. */
#pragma once

#include "vmm-shim/x86/state.h"

/* The refusal names the other maker, or the features that `here` lacks. */
int features_check(const struct cpu_leaves *saved, const struct cpu_leaves *here, struct err *err);
