/* Looks up and fetches many blocks of a published map at once. Every call waits. */
#pragma once

#include "blkd/map/map.h"

/* refs[i] receives what the map has for blocks[i]. Missing pages are loaded side by side. */
int batch_resolve(struct pages *pages, const struct map_root *map, const uint64_t *blocks, size_t count,
		  struct block_ptr *ptrs, struct err *err);
/* Brings those that the read cache lacks into it, behind guests' reads. Returns the first failure. */
int batch_fetch(struct fetcher *fetcher, struct read_cache *read_cache, const struct block_ptr *ptrs,
		size_t count, struct err *err);

/* Brings in those that some peer has cached. It waits for a bounded time. */
void batch_fetch_from_peers(struct peers *peers, struct read_cache *read_cache,
			    const struct block_addr *addrs, size_t count, bool sealed);

static inline bool is_cached(struct read_cache *read_cache, struct block_addr addr)
{
	uint64_t sum;

	return read_cache_find(read_cache, addr, false, &sum) != 0;
}
