/* Asks what a layer holds, without reading the data. Each call waits, and needs layers that are frozen. */
#pragma once

#include "blkd/layer/layer.h"

struct probe {
	enum tier tier;
	uint64_t span;	      /* blocks from here on with the same answer; 1 unless they are zero */
	struct block_ptr ptr; /* for TIER_CACHE and TIER_STORE */
	uint64_t seq;	      /* for TIER_LOG: of the newest entry in the block */
};

/* visit returns 0 to go on, 1 to stop, or a negative errno. Each run is cut off at the end block. */
int layer_walk(struct layers *layers, const struct layer *layer, uint64_t block, uint64_t end,
	       int (*visit)(void *arg, uint64_t block, const struct probe *probe, struct err *err), void *arg,
	       struct err *err);
/* Visits only runs that differ, with the span in `to`. It skips the subtrees that the layers share. */
int layer_diff(struct layers *layers, const struct layer *from, const struct layer *to, uint64_t block,
	       uint64_t end,
	       int (*visit)(void *arg, uint64_t block, const struct probe *from, const struct probe *to),
	       void *arg, struct err *err);
