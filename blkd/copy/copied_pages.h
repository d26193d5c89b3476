/*
 * Reads the pages of the other store with their origins, and keeps the latest in memory. A page that is
 * damaged, missing or under an unknown key counts as absent, so what lies below it is sent again. The calls
 * with an err may wait, and a page that they yield is valid until the fiber's next wait.
 */
#pragma once

#include "blkd/schema/frame.h"
#include "blkd/schema/origin.h"
#include "objstore/bucket.h"

struct copied_page {
	struct table_link by_addr;
	struct link link; /* in no list while it is being read */
	struct block_ptr ptr;
	int level;
	struct page *page;
	struct origin origin; /* zeroed if there is none, or if the page was copied with another key_id */
};

/* The owner sets the first four fields, and zeroes the rest. */
struct copied_pages {
	struct bucket *bucket;
	const struct keyring *keyring;
	uint64_t key_id; /* as in an origin */
	uint64_t memory_max_bytes;

	uint64_t memory_bytes;
	struct table by_addr;
	struct list by_use; /* the least recently used comes first */
	struct waitq loaded;
};

/* Reads a page past the cache. The caller frees out->page and out->origin.page, which may be NULL. */
int copied_page_read(struct bucket *bucket, const struct keyring *keyring, struct copied_page *out,
		     struct err *err);
/* Yields NULL for a hole, or if the page is absent. */
int copied_pages_get(struct copied_pages *pages, struct block_ptr ptr, int level,
		     const struct copied_page **out, struct err *err);
/* The same for the page of a map that has this level and covers the block. */
int copied_pages_find(struct copied_pages *pages, struct map_root map, unsigned level, uint64_t block,
		      const struct copied_page **out, struct err *err);
/* Takes ownership of a page that has just been made, and of its origin's page. */
void copied_pages_add(struct copied_pages *pages, struct block_ptr ptr, struct page *page,
		      const struct origin *origin);
void copied_pages_free(struct copied_pages *pages);

/* Yields the pointer at this index if the page says that it is a copy of `source`, and otherwise a hole. */
static inline struct block_ptr copied_entry(const struct copied_page *copied, size_t index,
					    struct block_addr source)
{
	return copied && addr_equal(page_entry(copied->origin.page, index).addr, source)
		       ? page_entry(copied->page, index)
		       : PTR_HOLE;
}

/* Whether the page is a whole copy of the source's page with this address. */
static inline bool copied_is(const struct copied_page *copied, struct block_addr source)
{
	return copied && copied->origin.page && addr_equal(copied->origin.addr, source);
}
