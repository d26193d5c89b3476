/* Writes and reads the bundles of set.h. Both calls wait. */
#pragma once

#include "blkd/hot/set.h"
#include "blkd/layer/layer.h"

/* Copies these blocks of a published layer into an object of their own. The caller holds a pack lease. */
int bundle_write(struct layers *layers, struct layer *layer, const uint64_t *blocks, size_t count,
		 uint64_t key_id, struct hot_bundle *out, struct err *err);
/* Fetches it behind guests' reads, and gives its blocks to the read cache and its pages to the maps. */
int bundle_install(struct layers *layers, const struct block_ptr *ptr, struct err *err);
