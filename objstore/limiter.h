/*
 * Decides when a request may go to the store. A limiter belongs to its bucket's thread.
 *
 * Slots bound the requests in flight, and are shared by priority and by owner as base/fair.h describes.
 *
 * A retry also needs a credit. Credits are added slowly with time, and quickly as the store answers. So
 * during an outage the store sees a few requests a second however many are waiting, and when it ends they are
 * all released within a few round trips. Owners take turns at the credits. A first try needs no credit, and a
 * retry waits without a slot, so keys that keep failing do not delay other requests.
 */
#pragma once

#include "objstore/bucket.h"

/* Reads and writes are tracked separately, because a store may refuse writes and still serve reads. */
enum direction {
	DIRECTION_READ,
	DIRECTION_WRITE,
	DIRECTIONS,
};

/* The retries of one direction and priority that are waiting for credit. */
struct retry_lane {
	struct loop *loop;
	struct fair turns; /* used only for ordering: each slot is released as soon as it is taken */
	unsigned credit;
	struct timer refill;
};

struct limiter {
	struct fair slots;
	struct retry_lane lanes[DIRECTIONS][BUCKET_PRIORITIES];
};

/* If slots is 0, the default is used. */
void limiter_init(struct limiter *limiter, struct loop *loop, unsigned slots);
/* Call it only when no request is waiting or in flight. */
void limiter_stop(struct limiter *limiter);

/* Takes a slot in the name of the fiber's owner. May wait for one, until the fiber's deadline. */
int limiter_acquire(struct limiter *limiter, enum bucket_priority priority, struct fair_grant *slot);
/* Takes a slot only if that needs no wait. */
bool limiter_try_acquire(struct limiter *limiter, enum bucket_priority priority, struct fair_grant *slot);
void limiter_release(struct limiter *limiter, struct fair_grant *slot);

/* Calls retry->ready after a backoff that grows with retry->failures, as soon as there is a credit. */
void limiter_pace_retry(struct limiter *limiter, enum direction direction, enum bucket_priority priority,
			struct bucket_retry *retry);
void limiter_cancel_retry(struct bucket_retry *retry);
/* The store has answered a request, which earns credit for the retries in that direction. */
void limiter_record_answer(struct limiter *limiter, enum direction direction);
