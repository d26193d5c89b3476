/* A part of some histories: forks that write the same data. */
#pragma once

#include "tests/sim/command.h"

/* Runs beside the actors and the faults, and ends by itself. */
void siblings_run(void);
/* Checks what is left after every host has been destroyed, on a new one. */
void siblings_check(struct host *host);
