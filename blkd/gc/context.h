/*
 * Everything that the code in this folder uses. It knows nothing of volumes, layers or the node, and learns
 * what they need from the store alone. It runs on fibers of whichever thread owns the objects named here.
 */
#pragma once

#include "blkd/gc/spacing.h"
#include "blkd/map/pages.h"
#include "blkd/pack/packer.h"
#include "blkd/schema/object_cache.h"

struct gc_context {
	struct bucket *bucket;
	struct pages *pages; /* only for the usage scan */

	/* Only the collector uses the rest. */
	struct fetcher *fetcher;
	struct meta *meta;
	struct object_cache *objects;
	struct packs *packs;		 /* names compaction's new packs, and has the keyring */
	uint64_t upload_memory_bytes;	 /* the node's budget for uploads, or 0 for no limit */
	const uint64_t *uploading_bytes; /* how much of that checkpoints are using for their full packs */
	uint64_t memory_bytes;		 /* for all of the node's collections together */
	uint64_t summaries_bytes;	 /* how large a generation of summaries in RocksDB may grow */
	unsigned *collections;		 /* counts those under way on this node */
	struct spacing spacing;
};

/* The parts of a collection's memory, in 32nds. */
enum gc_share {
	SHARE_INVENTORY = 18,
	SHARE_EXPIRED = 2,
	SHARE_VISITED = 4,
	SHARE_HEADS = 2, /* those that have been read, and not yet followed */
	SHARE_WAVE = 1,	 /* for each level of the maps, of which snapshots' maps have up to six */
	/* Compaction's lists take the place of the last three, once marking has ended. */
	SHARE_COMPACTION = 12,
};

/* Call it on the owner thread, and during a collection. */
static inline uint64_t gc_share_bytes(const struct gc_context *gc, enum gc_share share)
{
	return gc->memory_bytes / *gc->collections / 32 * share;
}
