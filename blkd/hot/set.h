/*
 * A hot set lists the blocks that a lineage reads at start-up. In the store it is a map with a single leaf.
 * The leaf's first entry points to the list, and the others point to bundles: large blobs with copies of
 * scattered blocks and of the map pages above them. A copy keeps the block's address, so a stale copy is
 * useless but never wrong.
 *
 * A hot set is only a hint. A head protects its hot set from the collector, but a GC root does not, and a
 * reader that cannot load one goes on without it. Loading and storing run on fibers of the owner thread.
 */
#pragma once

#include "blkd/map/map.h"
#include "blkd/pack/packer.h"
#include "blkd/schema/hot_set.h"

/* May wait for the store. A damaged or collected set loads as empty; only a timeout or cancellation fails. */
int hot_set_load(struct pages *pages, const struct map_root *root, struct hot_set *out, struct err *err);
/*
 * Uploads the list and the leaf, and waits for that. The bundles are in the store already, and the caller
 * holds a pack lease.
 */
int hot_set_store(struct pages *pages, struct packs *packs, const struct hot_set *set, uint64_t key_id,
		  struct map_root *root, struct err *err);
