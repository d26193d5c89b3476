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
	MAP_HEIGHT_MAX = 4,		   /* the least that spans VOLUME_BYTES_MAX */
	PAGE_BLOB = -1,			   /* the level of a page that has plain bytes in place of pointers */
	LEAF_WORDS = (1 << LEAF_BITS) / 64 /* in a bitmap of a leaf's entries */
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

/*
 * A decoded page. Its contents never change. The fields for the page cache belong to blkd/map/pages.c.
 *
 * A leaf holds one pointer for each run of its entries. A run is consecutive blocks of one frame, or holes,
 * or lost blocks. So a leaf that was written in order holds 16 or 17 pointers in place of 256. Pages above
 * the leaves hold every entry, as no two of their children share a frame.
 */
struct page {
	struct table_link by_addr;
	struct link link;
	struct block_addr addr;
	uint64_t saved_in; /* the generation of pages in RocksDB that has a copy */
	uint32_t refcount;
	uint32_t len; /* the number of entries, beyond which all are holes; or a blob's bytes */
	int8_t level; /* or PAGE_BLOB */
	bool used, is_replaced, is_unsaved;
	uint8_t runs_before[LEAF_WORDS]; /* how many bits are set in the earlier words of run_starts */
	uint64_t run_starts[LEAF_WORDS]; /* a bit for each entry of a leaf that begins a run */
	/* A stored run's address is kept less the index of its first entry, so adding any index undoes it. */
	struct block_ptr contents[];
};

/* The place in a leaf's contents of the run that has this entry, which must be below its len. */
static inline size_t leaf_run_of(const struct page *leaf, size_t index)
{
	uint64_t starts_so_far = leaf->run_starts[index / 64] << (63 - index % 64);

	return leaf->runs_before[index / 64] + (size_t)__builtin_popcountll(starts_so_far) - 1;
}

/* A NULL page stands for one that is all holes. */
static inline struct block_ptr page_entry(const struct page *page, size_t index)
{
	struct block_ptr ptr;

	if (!page || index >= page->len)
		return PTR_HOLE;
	if (page->level > 0)
		return page->contents[index];
	ptr = page->contents[leaf_run_of(page, index)];
	ptr.addr.number += ptr_is_stored(&ptr) ? index : 0;
	return ptr;
}

/* Has the CPU prefetch what page_entry will read of a leaf beyond its header. The leaf may be NULL. */
static inline void leaf_prefetch_entry(const struct page *leaf, size_t index)
{
	if (leaf && index < leaf->len)
		__builtin_prefetch(&leaf->contents[leaf_run_of(leaf, index)]);
}

/* Writes out the page's first `count` entries. It is quicker than a page_entry for each. */
void page_expand(const struct page *page, struct block_ptr *out, size_t count);

static inline struct reader page_blob(const struct page *page)
{
	return reader_of(page->contents, page->len);
}

/* Copies len entries, or for a blob len bytes. free() releases a page that is not in the page cache. */
struct page *page_new(int level, const void *contents, size_t len);
size_t page_memory_bytes(const struct page *page);
void page_encode(struct buf *out, const struct page *page);
/* A page of another level than the one expected is malformed. */
int page_decode(const uint8_t *bytes, size_t len, int level, struct page **out, struct err *err);
/* The level that an encoded page claims to have. It is UINT8_MAX for a blob, or if the bytes are too few. */
int page_peek_level(const uint8_t *bytes, size_t len);
