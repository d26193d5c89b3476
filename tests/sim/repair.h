/*
 * What the operator does with a host that has lost its id, or whose data directory cannot be trusted. The
 * host is first misused, as if nothing were wrong, which must do no harm. Then it rejoins, and is emptied.
 */
#pragma once

#include "tests/sim/cluster.h"

/* From now on, each host whose state becomes HOST_IN_REPAIR is brought back into service. */
void repair_begin(void);
/*
 * Records that the host's restored data directory has this volume attached. It is outdated if the store has
 * later writes to it.
 */
void repair_record_attached(const struct host *host, const struct ref_name *volume, bool is_outdated);
/* Misuses the host, and checks that whatever it reports as durable is so. May wait. */
void repair_misuse(struct host *host);
