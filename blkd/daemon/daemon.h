/*
 * The daemon's life: it starts, serves, and on a signal makes a last checkpoint and stops. All of this runs
 * on the main thread, which is the owner thread.
 */
#pragma once

#include "blkd/daemon/config.h"

/* How long a start waits for the store: time for several retries, after which a supervisor can try again. */
#define DAEMON_OPEN_TIMEOUT_NS (20 * NS_PER_S)

/* Raises the limit on open files, and ignores SIGPIPE and SIGXFSZ, so that they become errors. */
void daemon_prepare_limits(void);
/* Exits with 0 after SIGTERM or SIGINT. If it cannot start, it logs why and exits as supervisor.h says. */
_Noreturn void daemon_run(const struct config *config);
