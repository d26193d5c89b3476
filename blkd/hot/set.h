/* Loads and stores hot sets. blkd/schema/hot_set.h says what they are. */
#pragma once

#include "blkd/map/map.h"
#include "blkd/pack/packer.h"
#include "blkd/schema/hot_set.h"

/* Waits. A set that is damaged or gone comes back empty. */
int hot_set_load(struct pages *pages, const struct map_root *root, struct hot_set *out, struct err *err);
/* Waits. The bundles are in the store already, and the caller holds a pack lease. */
int hot_set_store(struct pages *pages, struct packs *packs, const struct hot_set *set, uint64_t key_id,
		  struct map_root *root, struct err *err);
