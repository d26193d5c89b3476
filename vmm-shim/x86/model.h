/* CPU models, which choose the host's features that a guest sees. These are pure functions. */
#pragma once

#include "base/err.h"
#include "vmm-shim/x86/features.h"

int model_parse(const char *name, enum cpu_model *out, struct err *err);
const char *model_name(enum cpu_model model);
/*
 * Fills in the features that a guest with this much memory sees, apart from its topology. Fails if the model
 * is a baseline that the host does not reach. `host` may also be a guest's features, to find what a lower
 * model would have shown.
 */
int model_apply(enum cpu_model model, uint64_t memory_bytes, const struct cpu_features *host,
		struct cpu_features *guest, struct err *err);
