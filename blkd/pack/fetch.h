/*
 * Fetches frames from peers or else the store, on the loop's thread. All who want a frame share one request,
 * and neighbouring frames share one too. An outage makes waiters wait; only damage, a missing key or a
 * missing object fails them, and damage only after several tries. Fetches share their slots and their memory
 * by priority and by owner, as base/fair.h says. One that nobody waits for any more is given up.
 */
#pragma once

#include "blkd/pack/peers.h"
#include "objstore/bucket.h"

struct fetcher;

enum fetch_route {
	FETCH_ANYWHERE,
	FETCH_FROM_STORE,
	FETCH_FOR_PEER, /* from the store, in slots of its own: the others may be waiting for that peer */
};

struct fetch_waiter {
	/* Runs once, later. item is the wanted one's index in the frame, or a negative errno that err
	 * explains. */
	void (*done)(struct fetch_waiter *waiter, const struct frame *frame, int item, const struct err *err);
	struct block_ptr ptr;
	enum bucket_priority priority; /* below BUCKET_DEMAND, done waits until the read cache has it */
	bool bypass;		       /* do not fill the read cache for this waiter's sake */
	uint16_t needs;		       /* addr_bit of each further block that it wants from the frame */
	enum fetch_route route;
	const void *owner; /* whose turn it takes; NULL for the owner of the fiber that submits it */
	bool is_hint;	   /* nobody waits for it yet, so it ends with -EAGAIN if the store fails */
	/* Set before done gets -EBADMSG: the pack is certainly absent, and no forwarding object leads on. */
	bool is_missing;

	/* Zero at the start. */
	struct fetch_job *job;
	struct link link;
	struct fair_ticket ticket;
};

/* 0 picks a default. */
struct fetch_limits {
	uint32_t slots;
	uint64_t memory_bytes; /* only a frame that is larger than its owner's share can exceed it */
};

struct fetcher *fetcher_new(struct loop *loop, struct bucket *bucket, const struct keyring *keyring,
			    struct read_cache *read_cache, struct fetch_limits limits);
/* peers may be NULL. */
void fetcher_set_peers(struct fetcher *fetcher, struct peers *peers);
/* What the fetches under way may come to hold, in replies and decoded frames. */
uint64_t fetcher_memory_bytes(const struct fetcher *fetcher);

void fetch_submit(struct fetcher *fetcher, struct fetch_waiter *waiter);
/* done will not run. Does nothing to a waiter that does not wait. */
void fetch_cancel(struct fetch_waiter *waiter);
