/* A part of some histories: forks teach their parent while a user changes it from other hosts. */
#pragma once

#include "tests/sim/command.h"

/* Runs beside the actors and the faults, and ends by itself. */
void lessons_run(void);
/* Checks what is left after every host has been destroyed, on a new one. */
void lessons_check(struct host *host);
