/*
 * A block is dropped only if this node wrote it after the last snapshot or fork that could share it. Map
 * pages that are not in memory are skipped rather than loaded.
 */
#include "blkd/layer/replaced.h"

#include "base/check.h"

enum {
	STEPS_PER_TURN = 256 /* lookups between yields */
};

struct replaced replaced_by(const struct layer *layer)
{
	struct replaced old = { layer->base };

	ASSERT(layer->building && !layer_is_published(layer));

	/* An ancestor that is referenced or was ever shared may still be read through the old map. */
	do {
		layer = layer->parent;
		if (layer->was_shared || layer->refcount)
			return old;
	} while (!layer_is_published(layer));
	old.private_from = layer->private_from;
	return old;
}

void replaced_discard(struct layers *layers, const struct replaced *old, const struct map_change *changes,
		      size_t count)
{
	struct map_answer found;

	for (size_t i = 0, steps = 1; old->private_from && i < count; i++) {
		for (uint64_t block = changes[i].first; block - changes[i].first < changes[i].count;
		     block += found.span) {
			if (!map_find(layers->pages, &old->map, block, &found)) {
				found.span = span_from(block, level_shift((unsigned)found.missing_level + 1));
			} else if (found.ptr.addr.node == layers->packs.node_id &&
				   pack_of(found.ptr.addr).counter >= old->private_from) {
				COVER("an overwritten block left the read cache");
				read_cache_discard(layers->cache->read_cache, found.ptr.addr);
			}
			if (steps++ % STEPS_PER_TURN == 0)
				fiber_yield();
		}
	}
}
