/*
 * Keeps pages' summaries in RocksDB, so that a run reads from the store only the pages that are new. A
 * summary that is absent or damaged is a miss. Each run has a struct of its own, which belongs to the owner
 * thread.
 */
#pragma once

#include "blkd/gc/summary.h"
#include "cache/meta.h"

struct summary_cache {
	struct meta *meta;
	uint64_t budget_bytes; /* for a generation, of which there are at most two */

	uint64_t generation, generation_bytes;
	bool has_previous;   /* the generation before is still there */
	uint64_t used_bytes; /* the part of generation_bytes that this run has needed */
};

struct summary_lookup {
	struct target page;
	struct buf summary; /* the caller frees it */
	bool is_found;
};

/* Waits for RocksDB. */
struct summary_cache summary_cache_open(struct meta *meta, uint64_t budget_bytes);
/* Waits for RocksDB. */
void summary_cache_get(struct summary_cache *cache, struct summary_lookup *const *lookups, size_t count);
/* Does nothing once the generation is full. */
void summary_cache_put(struct summary_cache *cache, const struct target *page, const struct buf *summary);
/* Call it once a run has followed every root. Summaries that the run did not need may then be dropped. */
void summary_cache_trim(struct summary_cache *cache);
