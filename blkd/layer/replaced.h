/*
 * A volume that overwrites its own blocks would fill the read cache with copies that nobody can ask for.
 * Dropping those when their successors are published leaves the room to others, and hands the log
 * segments that are still in memory. A wrong guess costs a fetch, and nothing else.
 */
#pragma once

#include "blkd/layer/layer.h"
#include "blkd/map/update.h"

struct replaced {
	struct map_root map;
	uint64_t private_from; /* as in a layer */
};

/* Just before the layer is published: its base, and which of that base's blocks only the layer sees. */
struct replaced replaced_by(const struct layer *layer);
/* Waits, but not for the store. */
void replaced_discard(struct layers *layers, const struct replaced *old, const struct map_change *changes,
		      size_t count);
