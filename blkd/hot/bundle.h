/* Writes and reads a hot set's bundles (see set.h), on fibers of the owner thread. Both calls may wait. */
#pragma once

#include "blkd/hot/set.h"
#include "blkd/layer/layer.h"

/*
 * Uploads a bundle with copies of these blocks of a published layer. The blocks are in ascending order, and
 * the caller holds a pack lease.
 */
int bundle_write(struct layers *layers, struct layer *layer, const uint64_t *blocks, size_t count,
		 uint64_t key_id, struct hot_bundle *out, struct err *err);
/* Fetches a bundle at prefetch priority, and caches its blocks and its map pages. */
int bundle_install(struct layers *layers, const struct block_ptr *ptr, struct err *err);
