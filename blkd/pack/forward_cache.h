/* Remembers the forwarding objects of compacted packs, so that later fetches go straight to the new pack. */
#pragma once

#include "blkd/schema/forward.h"

enum {
	FORWARDS_CACHED = 1024 /* a miss costs two more requests: for the old pack, and for its forwarding */
};

/* A zeroed cache is empty. */
struct forward_cache {
	struct known_forward {
		struct pack_id pack;
		struct forward forward;
	} known[FORWARDS_CACHED];
};

/* Whether the store failed or the request was given up, neither of which says anything about the object. */
static inline bool is_unanswered(int rc)
{
	return rc == -EAGAIN || rc == -ECANCELED;
}

/* Returns where the frame has moved to, or ptr itself if the cache knows of no move. */
struct block_ptr forward_cache_locate(const struct forward_cache *cache, const struct block_ptr *ptr);
/* Caches the pack's forwarding object, or its absence. Fails if one may exist but cannot be read. */
int forward_cache_learn(struct forward_cache *cache, struct bucket *bucket, struct pack_id pack);
