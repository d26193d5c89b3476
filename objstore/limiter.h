/*
 * Decides when a request may go to the store. Slots bound the requests in flight, and are shared by priority
 * and by owner, as base/fair.h says. Retries also need credit, which trickles in with time and pours in with
 * successes: an outage sees a few requests a second however many wait, and its end releases them all in a few
 * round trips. Owners take turns at the credit. A first try needs no credit and a retry waits without a slot,
 * so keys that keep failing delay no other.
 */
#pragma once

#include "objstore/bucket.h"

/* Kept apart because a store may refuse writes and still serve reads. */
enum direction {
	DIRECTION_READ,
	DIRECTION_WRITE,
	DIRECTIONS,
};

struct retry_lane {
	struct loop *loop;
	struct fair turns; /* only its order counts: a slot is released as soon as it is taken */
	unsigned credit;
	struct timer refill;
};

struct limiter {
	struct fair slots;
	struct retry_lane lanes[DIRECTIONS][BUCKET_PRIORITIES];
};

/* With 0 slots it has the default number. */
void limiter_init(struct limiter *limiter, struct loop *loop, unsigned slots);
/* Only when no request waits or is in flight. */
void limiter_stop(struct limiter *limiter);

/* Waits for a slot in the name of the fiber's owner, unless patience runs out. */
int limiter_acquire(struct limiter *limiter, enum bucket_priority priority, struct fair_grant *slot);
/* Takes a slot only if that needs no wait. */
bool limiter_try_acquire(struct limiter *limiter, enum bucket_priority priority, struct fair_grant *slot);
void limiter_release(struct limiter *limiter, struct fair_grant *slot);

/* Calls retry->ready after the backoff for its failures, once there is credit. */
void limiter_pace_retry(struct limiter *limiter, enum direction direction, enum bucket_priority priority,
			struct bucket_retry *retry);
void limiter_cancel_retry(struct bucket_retry *retry);
void limiter_record_answer(struct limiter *limiter, enum direction direction);
