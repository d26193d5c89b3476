/* A part of some histories: copies of one sandbox take its series from each other, and move it between hosts.
 */
#pragma once

#include "blkd/schema/head.h"

/* Runs beside the actors and the faults, and ends by itself. */
void writers_run(void);
/* Checks a write of a live head as it lands in the store. `before` is zeroed if there was none. */
void writers_see_landing(const char *name, const struct head *before, const struct head *after);
