/* A part of some histories: copies to another store. */
#pragma once

#include "tests/sim/command.h"

/* Runs beside the actors and the faults, and ends by itself. */
void replica_run(void);
/* Checks what is left after every host has been destroyed, on a new one. */
void replica_check(struct host *host);
