/* The real loop's own calls: its life, descriptors and busy polling. All but loop_stop are for its thread. */
#pragma once

#include <sys/epoll.h>

#include "base/err.h"
#include "base/loop.h"

int loop_new(struct loop **out, struct err *err);
/* Joins the workers. Work that has not started is dropped. */
void loop_free(struct loop *loop);
/* Runs callbacks until loop_stop. */
void loop_run(struct loop *loop);
/* Runs one round, sleeping for at most max_wait_ns if there is nothing to do. */
void loop_turn(struct loop *loop, uint64_t max_wait_ns);
/* From any thread. */
void loop_stop(struct loop *loop);

/* The monotonic clock, read now. */
uint64_t clock_now_ns(void);

struct watch {
	void (*ready)(struct watch *watch, uint32_t events);
	int fd;
	bool active;
};

/* Starts watching fd for EPOLL* events, or changes the events. Returns 0 or a negative errno. */
int watch_start(struct loop *loop, struct watch *watch, int fd, uint32_t events);
/* Call it before closing the descriptor. No callback follows, even within the current round. */
void watch_stop(struct loop *loop, struct watch *watch);

/*
 * While any poller is started the loop never sleeps, and calls each one every round. A poller stops
 * itself once it has been idle for a while, after arming whatever wakes it.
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
