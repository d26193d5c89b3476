/* Runs a plan against its disks. */
#pragma once

#include <signal.h>

#include "tools/blkbench/tally.h"

/* A signal handler may set *stop to end the run early. The first I/O error or data mismatch fails the run. */
int load_run(const struct plan *plan, const volatile sig_atomic_t *stop, struct tally *tally,
	     struct err *err);
