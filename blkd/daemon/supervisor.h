/*
 * Talks to the supervisor, which is normally systemd: reports the daemon's state (sd_notify(3)), and uses the
 * supervisor as the descriptor store for front ends' connections (sd_listen_fds(3)). Call these functions on
 * the loop's thread. Without $NOTIFY_SOCKET there is no supervisor, and they do nothing.
 */
#pragma once

#include "base/err.h"
#include "base/loop.h"

enum {
	STATUS_CANNOT_START = 1,
	STATUS_WRONG_SETTING = 2, /* after which systemd does not start the daemon again */
};

/*
 * Makes the supervisor the descriptor store, and inherits the connections that it kept for us. This changes
 * the environment, so call it before any thread starts.
 */
void supervisor_join(struct loop *loop);
/* Sends a notice, such as "READY=1", without blocking. */
void supervisor_tell(const char *state);
/*
 * Chooses the exit status of a start that failed with err; `unsupervised` is the status to use without a
 * supervisor. STATUS_WRONG_SETTING makes systemd give up and close the connections that it was holding, so it
 * is not returned while a front end is still connected.
 */
int supervisor_failure_status(const struct err *err, int unsupervised);
/* Blocks for up to two seconds to send the queued notices. Call it only when the process is about to exit. */
void supervisor_flush(void);
