/* A scenario in which two hosts both run `recover` on the third, which may well be alive. */
#pragma once

#include "tests/sim/cluster.h"

void recovery_run(void);
/* Checks, on a host that has only the store, that the volumes have what was promised. */
void recovery_check(struct host *host);
