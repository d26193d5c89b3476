/* `blkd --check`: tests this host and the store with the daemon's settings, and changes neither. */
#pragma once

#include "blkd/daemon/config.h"

/* Prints the findings, and exits with 1 if any of them is a failure, and otherwise with 0. */
_Noreturn void check_run(const struct config *config);
