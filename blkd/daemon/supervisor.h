/*
 * The daemon's side of systemd's protocols, sd_notify(3) and sd_listen_fds(3), on the loop's thread. Without
 * $NOTIFY_SOCKET there is no supervisor, and these calls do nothing.
 */
#pragma once

#include "base/loop.h"

/* Has it keep front ends' connections, and takes those that it kept. Call it before any thread starts. */
void supervisor_join(struct loop *loop);
/* Such as "READY=1". */
void supervisor_tell(const char *state);
/* Waits a moment for what it has not been told yet. Only for a process that is about to exit. */
void supervisor_flush(void);
