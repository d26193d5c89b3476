/* Starts the daemon's queue threads, which run until the process ends. Main thread only. */
#pragma once

#include "blkd/node_config.h"

/* The default of --io-threads on a host that lets the daemon use this many cores. */
uint64_t io_threads_for_cores(uint64_t cores);
uint64_t io_threads_default(void);
/* Call it before the seccomp filter is installed, which forbids making an io_uring. */
int queue_threads_start(struct node_config *node, size_t count, struct err *err);
/*
 * For a process that is about to end: stops each thread for good, between two of its callbacks. A front end's
 * connection would not outlive an exit in the middle of one of its messages.
 */
void queue_threads_halt(const struct node_config *node);
