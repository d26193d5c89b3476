/*
 * Drops overwritten blocks from the read cache. A volume that overwrites its own blocks would otherwise fill
 * the cache with old versions that no map points to. Dropping them when the new versions are published leaves
 * the room to other blocks, and gives the log free segments that are still in the page cache. Dropping a
 * block by mistake costs a fetch and nothing else. It runs on the owner thread.
 */
#pragma once

#include "blkd/layer/layer.h"
#include "blkd/map/update.h"

/* The map that a build replaces. */
struct replaced {
	struct map_root map;
	/* Only this map has blocks in this node's packs from this counter up; 0 if that is not known. */
	uint64_t private_from;
};

/* Call it just before the layer is published. */
struct replaced replaced_by(const struct layer *layer);
/* Drops the private blocks that the changes overwrite. It yields, but never waits for the store. */
void replaced_discard(struct layers *layers, const struct replaced *old, const struct map_change *changes,
		      size_t count);
