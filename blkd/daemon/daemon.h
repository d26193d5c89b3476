/*
 * The daemon's life, on the main thread, which is also the node's loop: start, serve, and on a signal
 * checkpoint and stop.
 */
#pragma once

#include "blkd/daemon/config.h"

/* Ends the process: with 0 after SIGTERM or SIGINT, or with 1 and a message if it cannot start. */
_Noreturn void daemon_run(const struct config *config);
