/*
 * Looks up and fetches many blocks of a published map at once, at a lower priority than guests' reads. The
 * batch_ functions run on fibers of the owner thread, and may wait.
 */
#pragma once

#include "blkd/map/map.h"

/* Sets ptrs[i] to the map's pointer for blocks[i]. Missing map pages are loaded in parallel. */
int batch_resolve(struct pages *pages, const struct map_root *map, const uint64_t *blocks, size_t count,
		  struct block_ptr *ptrs, struct err *err);
/* Fetches the blocks that the read cache lacks into it. Returns the first failure. */
int batch_fetch(struct fetcher *fetcher, struct read_cache *read_cache, const struct block_ptr *ptrs,
		size_t count, struct err *err);

/* Copies into the read cache those blocks that some peer has cached. It waits only for a bounded time. */
void batch_fetch_from_peers(struct peers *peers, struct read_cache *read_cache,
			    const struct block_addr *addrs, size_t count, bool sealed);

static inline bool is_cached(struct read_cache *read_cache, struct block_addr addr)
{
	uint64_t sum;

	return read_cache_find(read_cache, addr, false, &sum) != 0;
}
