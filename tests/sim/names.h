/* A part of some histories: names that come and go. */
#pragma once

#include "tests/sim/command.h"

/* Runs beside the actors and the faults, and ends by itself. */
void names_run(void);
/* Checks what is left after every host has been destroyed, on a new one. */
void names_check(struct host *host);
