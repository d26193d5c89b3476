/*
 * The pages and roots of maps. A published map is an immutable radix tree of pages in the store. A leaf
 * (level 0) points at 256 blocks, and each page above it at 1,024 pages, so three levels span 1 TiB. Maps
 * share the pages that they have in common, and no map refers to a parent map.
 */
#pragma once

#include "base/table.h"
#include "blkd/schema/block_ptr.h"

enum {
	/*
	 * These are part of the format. Small pages keep a checkpoint of a few writes small, as it rewrites
	 * one page at each level; wide upper pages keep a cold lookup to a few fetches.
	 */
	LEAF_BITS = 8,
	BRANCH_BITS = 10,
	MAP_HEIGHT_MAX = 4, /* the least that spans VOLUME_BYTES_MAX */
	PAGE_BLOB = -1	    /* the level of a page that has plain bytes in place of pointers */
};

/* Height 0 is an empty map. Blocks beyond what the height spans are holes. */
struct map_root {
	struct block_ptr ptr;
	uint8_t height;
};

static inline bool root_equal(const struct map_root *a, const struct map_root *b)
{
	return addr_equal(a->ptr.addr, b->ptr.addr);
}

void root_encode(struct buf *out, const struct map_root *root);
struct map_root root_decode(struct reader *in);

static inline size_t level_entries(unsigned level)
{
	return (size_t)1 << (level ? BRANCH_BITS : LEAF_BITS);
}

/* An entry of a page at this level spans 2^shift blocks. */
static inline unsigned level_shift(unsigned level)
{
	return level ? LEAF_BITS + (level - 1) * BRANCH_BITS : 0;
}

/* A decoded page. The fields for the page cache belong to blkd/map/pages.c. */
struct page {
	struct table_link by_addr;
	struct link link;
	struct block_addr addr;
	uint64_t saved_in; /* the generation of pages in RocksDB that has a copy */
	uint32_t refcount;
	uint32_t len; /* the number of entries, beyond which all are holes; or a blob's bytes */
	int8_t level; /* or PAGE_BLOB */
	bool used, is_replaced, is_unsaved;
	struct block_ptr entries[];
};

/* A NULL page stands for one that is all holes. */
static inline const struct block_ptr *page_entry(const struct page *page, size_t index)
{
	static const struct block_ptr hole;

	return page && index < page->len ? &page->entries[index] : &hole;
}

static inline struct reader page_blob(const struct page *page)
{
	return reader_of(page->entries, page->len);
}

/* Copies len entries, or for a blob len bytes. free() releases a page that is not in the page cache. */
struct page *page_new(int level, const void *contents, size_t len);
size_t page_memory_bytes(const struct page *page);
void page_encode(struct buf *out, const struct page *page);
/* A page of another level than the one expected is malformed. */
int page_decode(const uint8_t *bytes, size_t len, int level, struct page **out, struct err *err);
