/* Runs a plan against its disks. */
#pragma once

#include <signal.h>

#include "tools/blkbench/tally.h"

/* Setting *stop, as a signal handler may, ends the load early. The first I/O error or mismatch fails it. */
int load_run(const struct plan *plan, const volatile sig_atomic_t *stop, struct tally *tally,
	     struct err *err);
