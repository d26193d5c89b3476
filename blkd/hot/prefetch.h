/* Brings a hot set into the read cache, behind guests' reads. */
#pragma once

#include "blkd/hot/set.h"
#include "blkd/layer/layer.h"

/* Zero is idle. */
struct prefetches {
	struct list running;
	struct map_root broken; /* the last set that had an unreadable bundle */
};

struct prefetch;

/*
 * Starts on a fiber of its own, or joins the one that fetches the same set of the same map. The caller
 * leaves it when it has no more use for it; the last to leave ends it. NULL if there is no set.
 */
struct prefetch *prefetch_join(struct prefetches *all, struct layers *layers, const struct map_root *hot,
			       const struct map_root *map, uint64_t blocks_max);
/* Takes NULL too. */
void prefetch_leave(struct prefetch *prefetch);

/* Waits. Installs one bundle, from 1, unless the cache or peers have nearly all of it that the map may still
 * need. */
int prefetch_bundle(struct layers *layers, const struct hot_set *set, size_t number,
		    const struct map_root *map, struct err *err);
