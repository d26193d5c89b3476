/* A history is one run of the simulator, which its seed decides entirely. */
#pragma once

#include "tests/sim/cluster.h"

/*
 * Runs one history, after which this process cannot run another. Returns its digest, or exits on a violation.
 */
uint64_t history_run(uint64_t seed);
/* Has the host killed or paused at once, unless another fault is being injected just then. */
void history_aim_fault(struct host *host);
