#pragma once

#include "blkd/layer/layer.h"

enum {
	FORESEE_MAX = 16
};

struct foresight {
	const struct layer *layer;
	uint64_t block;
};

/*
 * A cached read waits for memory four times in a row: the map's entry, the cache's table, its slot, and
 * the data. This takes those steps for several reads side by side, as prefetches, so that the waits
 * overlap. It changes nothing.
 */
void layers_foresee(struct layers *layers, const struct foresight *reads, size_t count);
