/* Decides whether a guest that was saved on one CPU can be restored on another. These are pure functions. */
#pragma once

#include "base/err.h"
#include "base/wire.h"
#include "vmm-shim/x86/features.h"

/*
 * The error names what the host lacks, and the --cpu baseline with which the guest could have been restored
 * here. If the guest can run, but less safely than it assumes, a sentence about that is added to `warning`.
 */
int compat_check(const struct cpu_features *guest, uint64_t memory_bytes, const struct cpu_features *host,
		 struct buf *warning, struct err *err);
/* Whether the guest has seen only features that the model includes. */
bool compat_is_within(const struct cpu_features *guest, uint64_t memory_bytes, enum cpu_model model);
