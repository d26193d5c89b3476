/*
 * Brings a hot set into the read cache, at a lower priority than guests' reads. It all belongs to the owner
 * thread.
 */
#pragma once

#include "blkd/hot/set.h"
#include "blkd/layer/layer.h"

/* A node's prefetches. A zeroed struct has none. */
struct prefetches {
	struct list running;
	unsigned root_packs;	/* that root_pack.h is fetching */
	struct map_root broken; /* the last set with an unreadable bundle; its next save copies anew */
};

struct prefetch;

/*
 * Starts a prefetch of at most blocks_max blocks on a fiber of its own, or joins the running prefetch of the
 * same hot set and map. Returns NULL if there is no hot set. The caller must call prefetch_leave.
 */
struct prefetch *prefetch_join(struct prefetches *all, struct layers *layers, const struct map_root *hot,
			       const struct map_root *map, uint64_t blocks_max);
/*
 * Whether the blocks that the guest needs to start can be expected to come without its asking: the prefetch
 * is still running, or its set was recorded from a guest. Accepts NULL.
 */
bool prefetch_covers_start_up(const struct prefetch *prefetch);
/* When the last user leaves, the prefetch is cancelled. Accepts NULL. */
void prefetch_leave(struct prefetch *prefetch);

/*
 * Installs the set's bundle with this number, counted from 1. It skips the bundle if the read cache or peers
 * have nearly all of its blocks that the map still uses. May wait.
 */
int prefetch_bundle(struct layers *layers, const struct hot_set *set, size_t number,
		    const struct map_root *map, struct err *err);
