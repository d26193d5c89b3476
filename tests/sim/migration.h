/* A guest that moves between hosts while it runs, with faults aimed at the handover. */
#pragma once

#include "tests/sim/cluster.h"

#define MIGRANT "migrant" /* the guest's volume */

/* Runs in some histories, beside the actors. */
void migration_run(void);
/* Call it after each step of the world. It is a violation if two hosts serve the volume. */
void migration_watch(void);
/* Checks on a new host that the store has all that the guest had written by its last move. */
void migration_check(struct host *host);
