/*
 * Decides when a request may go to the store. Slots bound the requests in flight, and go to the highest
 * priority first. Retries also need credit, which trickles in with time and pours in with successes: an
 * outage sees a few requests a second however many wait, and its end releases them all in a few round
 * trips. First tries need no credit, so a key that keeps failing delays no other.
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
	struct list waiting;
	unsigned credit;
	struct timer trickle;
};

struct gate {
	struct list waiting[BUCKET_PRIORITIES];
	unsigned in_flight[BUCKET_PRIORITIES];
	struct retry_lane lanes[DIRECTIONS][BUCKET_PRIORITIES];
};

void gate_init(struct gate *gate, struct loop *loop);
void gate_stop(struct gate *gate);

/* Waits for a slot, unless patience runs out. */
int gate_enter(struct gate *gate, enum bucket_priority priority, struct err *err);
bool gate_try_enter(struct gate *gate, enum bucket_priority priority);
void gate_leave(struct gate *gate, enum bucket_priority priority);

/* Waits out the backoff after this many failures, and then for credit, unless patience runs out. */
int gate_pace_retry(struct gate *gate, enum direction direction, enum bucket_priority priority,
		    unsigned failures, struct err *err);
void gate_note_answer(struct gate *gate, enum direction direction);
