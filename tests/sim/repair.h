/*
 * What the operator does with a host that has lost its id, or whose data directory cannot be trusted. It is
 * first used as if nothing were wrong, which must do no harm. Then it is made a member again, and emptied.
 */
#pragma once

#include "tests/sim/cluster.h"

/* From now on, each host whose duty becomes HOST_IN_REPAIR is brought back into service. */
void repair_begin(void);
/* The host's new data directory has this volume attached, and perhaps the store has later writes to it. */
void repair_record_attached(const struct host *host, const struct ref_name *volume, bool is_outdated);
/* Waits. The first of the two steps. */
void repair_misuse(struct host *host);
