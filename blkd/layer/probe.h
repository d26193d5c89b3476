/*
 * Tells where a layer's blocks are, and where two layers differ, without reading any data. Both calls run on
 * fibers of the owner thread and may wait for map pages. The layers must be frozen.
 */
#pragma once

#include "blkd/layer/layer.h"

/* Where one block is. */
struct probe {
	enum tier tier;
	uint64_t span;	      /* how many blocks have this answer; 1 unless they are zeroes */
	struct block_ptr ptr; /* for TIER_CACHE and TIER_STORE */
	uint64_t seq;	      /* for TIER_LOG: of the newest entry in the block */
};

/*
 * Visits the blocks from `block` up to `end`, a run of zeroes as one. visit returns 0 to go on, 1 to stop, or
 * a negative errno.
 */
int layer_walk(struct layers *layers, const struct layer *layer, uint64_t block, uint64_t end,
	       int (*visit)(void *arg, uint64_t block, const struct probe *probe, struct err *err), void *arg,
	       struct err *err);
/*
 * Visits only the runs that differ; to->span is the run's length. Subtrees that both layers share are
 * skipped.
 */
int layer_diff(struct layers *layers, const struct layer *from, const struct layer *to, uint64_t block,
	       uint64_t end,
	       int (*visit)(void *arg, uint64_t block, const struct probe *from, const struct probe *to),
	       void *arg, struct err *err);
