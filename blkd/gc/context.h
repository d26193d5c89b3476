/*
 * Everything that the code in this folder uses. It knows nothing of volumes, layers or the node, and learns
 * what they need from the store alone. It runs on fibers of whichever thread owns the objects named here.
 */
#pragma once

#include "blkd/map/pages.h"
#include "blkd/pack/packer.h"

struct gc_context {
	struct bucket *bucket;
	struct pages *pages;

	/* Only compaction uses the rest. */
	struct packs *packs;	      /* names the new packs, and has the keyring */
	uint64_t upload_memory_bytes; /* the node's budget for uploads, or 0 for no limit */
};
