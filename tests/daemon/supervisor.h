/*
 * A stand-in for systemd's side of sd_notify(3) and sd_listen_fds(3). It reads its socket only when asked,
 * like a systemd that is busy. For the main thread.
 */
#pragma once

#include "tests/rig/node.h"

struct supervisor;

/* Starts the node under a new supervisor, which is kept until exit. */
struct supervisor *supervisor_start(struct node *node);
/* Starts the node's daemon again with the stored descriptors, and returns before it is ready. */
void supervisor_spawn(struct supervisor *supervisor);
/* Waits until the daemon sends READY=1. */
void supervisor_await(struct supervisor *supervisor);
/* Ends the daemon with SIGTERM or SIGKILL, and then reads the notices that it had sent. */
void supervisor_signal(struct supervisor *supervisor, int signal);
void supervisor_restart(struct supervisor *supervisor, int signal);
/* Reads what has been sent, and counts the stored descriptors. */
size_t supervisor_count(struct supervisor *supervisor);
int supervisor_stored_fd(const struct supervisor *supervisor, size_t index);
/* Stores a descriptor, as if a daemon had sent it. */
void supervisor_store(struct supervisor *supervisor, const char *name, int fd);
