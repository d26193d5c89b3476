/*
 * The daemon's life, on the main thread, which is also the node's loop: start, serve, and on a signal
 * checkpoint and stop.
 */
#pragma once

#include "blkd/daemon/config.h"

/* How long a start waits for the store. */
#define DAEMON_OPEN_TIMEOUT_NS (20 * NS_PER_S)

/* Raises the limit on open files, and makes a closed pipe or too large a file an error, not a signal. */
void daemon_prepare_limits(void);
/* Ends the process: with 0 after SIGTERM or SIGINT, or with a message and a status of supervisor.h. */
_Noreturn void daemon_run(const struct config *config);
