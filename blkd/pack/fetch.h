/*
 * Fetches frames from peers or else the store, on the loop's thread. All who want a frame share one request,
 * and neighbouring frames share one too. An outage makes waiters wait; only damage, a missing key or a
 * missing object fails them, and damage only after several tries.
 */
#pragma once

#include "blkd/pack/peers.h"
#include "objstore/bucket.h"

struct fetcher;

enum fetch_route {
	FETCH_ANYWHERE,
	FETCH_FROM_STORE,
	FETCH_FOR_PEER, /* from the store, and without queueing: those ahead may be waiting for that peer */
};

struct fetch_waiter {
	/* Runs once, later. item is the wanted one's index in the frame, or a negative errno that err
	 * explains. */
	void (*done)(struct fetch_waiter *waiter, const struct frame *frame, int item, const struct err *err);
	struct block_ref ref;
	enum bucket_priority priority; /* below BUCKET_DEMAND, done waits until the read cache has it */
	bool bypass;		       /* do not fill the read cache for this waiter's sake */
	uint16_t needs;		       /* addr_bit of each further block that it wants from the frame */
	enum fetch_route route;
	/* Set before done gets -EBADMSG: the pack is certainly absent, and no forwarding object leads on. */
	bool is_missing;
	struct link link;
};

struct fetcher *fetcher_new(struct loop *loop, struct bucket *bucket, const struct keyring *keyring,
			    struct clean *clean);
/* peers may be NULL. */
void fetcher_set_peers(struct fetcher *fetcher, struct peers *peers);
void fetch_submit(struct fetcher *fetcher, struct fetch_waiter *waiter);

static inline void fetch_cancel(struct fetch_waiter *waiter)
{
	link_remove(&waiter->link);
}
