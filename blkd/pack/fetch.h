/*
 * Fetches frames from peers or else from the store. All who want a frame share one request, and so do
 * neighbouring frames. Fetches share their slots and their memory by priority and by owner, as base/fair.h
 * says, and one that nobody waits for any more is given up. Everything here belongs to the owner thread.
 *
 * During an outage, waiters go on waiting. A fetch fails only for a missing encryption key, or if the object
 * is still missing or damaged after several tries.
 */
#pragma once

#include "blkd/pack/peers.h"
#include "objstore/bucket.h"

struct fetcher;

enum fetch_route {
	FETCH_ANYWHERE,
	FETCH_FROM_STORE,
	/*
	 * From the store, on a peer's behalf. It has slots of its own, as ours may all be waiting for that
	 * peer.
	 */
	FETCH_FOR_PEER,
};

struct fetch_waiter {
	/*
	 * Runs once, after fetch_submit has returned. item is the index of the wanted block or blob in the
	 * frame, or a negative errno that err explains. The frame is valid only during the call.
	 */
	void (*done)(struct fetch_waiter *waiter, const struct frame *frame, int item, const struct err *err);
	struct block_ptr ptr;
	/* Unless this is BUCKET_DEMAND, done runs only once the blocks are in the read cache. */
	enum bucket_priority priority;
	bool bypass;	/* do not fill the read cache for this waiter's sake */
	uint16_t needs; /* the addr_bit of each other block that it wants from the frame */
	enum fetch_route route;
	const void *owner; /* in whose name it queues; NULL for the submitting fiber's owner */
	bool is_hint;	   /* nobody needs it yet, so it ends with -EAGAIN if the store fails */
	/* Set with -EBADMSG if the pack is certainly absent, and no forwarding object leads to a copy. */
	bool is_missing;

	/* The rest is the fetcher's, and must be zero at first. */
	struct fetch_job *job;
	struct link link;
	struct fair_ticket ticket;
};

/* A field that is 0 gets a default. */
struct fetch_limits {
	uint32_t slots;
	uint64_t memory_bytes; /* exceeded only for a frame that is larger than its owner's share */
};

struct fetcher *fetcher_new(struct loop *loop, struct bucket *bucket, const struct keyring *keyring,
			    struct read_cache *read_cache, struct fetch_limits limits);
/* peers may be NULL. */
void fetcher_set_peers(struct fetcher *fetcher, struct peers *peers);
/* The memory that is set aside for the replies and decoded frames of the fetches under way. */
uint64_t fetcher_memory_bytes(const struct fetcher *fetcher);

enum {
	/* Fetches that have arrived, and are being decoded, cached or read. */
	FETCH_WINDOW_EXTRA = 8,
	FETCH_WINDOW_MAX = WINDOW_MAX + FETCH_WINDOW_EXTRA
};

/*
 * How many fetches of a whole pack a bulk reader should have under way, to keep the link to the store full.
 */
unsigned fetcher_window(const struct fetcher *fetcher);

void fetch_submit(struct fetcher *fetcher, struct fetch_waiter *waiter);
/* Makes sure that done will not run. It is harmless if the waiter is not waiting. */
void fetch_cancel(struct fetch_waiter *waiter);
