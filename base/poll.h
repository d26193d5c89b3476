/*
 * The calls that only the real loop has: making and running it, watching descriptors, and busy polling. All
 * but loop_stop and clock_now_ns are for the loop's own thread.
 */
#pragma once

#include <sys/epoll.h>

#include "base/err.h"
#include "base/loop.h"

int loop_new(struct loop **out, struct err *err);
/* Waits for the worker threads to end. Work that has not started is dropped. */
void loop_free(struct loop *loop);
/* Runs callbacks until loop_stop. */
void loop_run(struct loop *loop);
/* Runs one turn. If there is nothing to do, it first sleeps for at most max_wait_ns. */
void loop_turn(struct loop *loop, uint64_t max_wait_ns);
/* Makes loop_run return after the current turn. Any thread may call it. */
void loop_stop(struct loop *loop);

/* Reads the monotonic clock. Unlike loop_now_ns, it advances within a turn. */
uint64_t clock_now_ns(void);

struct watch {
	void (*ready)(struct watch *watch, uint32_t events);
	int fd;
	bool active;
	uint32_t events; /* that it was last started for */
};

/* Starts watching fd for EPOLL* events, or changes the events. Returns 0 or a negative errno. */
int watch_start(struct loop *loop, struct watch *watch, int fd, uint32_t events);
/* Call it before closing the descriptor. No callback follows, even within the current turn. */
void watch_stop(struct loop *loop, struct watch *watch);

/*
 * While any poller is started, the loop never sleeps and calls each poller in every turn. A poller should
 * stop itself when it has been idle for a while, after arming the descriptor that will restart it.
 */
struct poller {
	void (*poll)(struct poller *poller);
	struct link link;
};

void poller_start(struct loop *loop, struct poller *poller);

static inline void poller_stop(struct poller *poller)
{
	link_remove(&poller->link);
}
