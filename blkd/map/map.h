/*
 * Looks up blocks in a published map, through the page cache. It runs on the page cache's thread, and only
 * the calls that take an err may wait. To go through whole maps, see walk.h.
 */
#pragma once

#include "blkd/map/pages.h"

/*
 * The pages above a missing one. A reader references them while it waits for that page. With a tight budget
 * they could otherwise be evicted meanwhile, again and again, and the lookup would never finish.
 */
struct map_path {
	struct page *pages[MAP_HEIGHT_MAX];
	size_t len;
};

void map_path_incref(const struct map_path *path);
void map_path_decref(struct map_path *path);

struct map_answer {
	struct block_ptr ptr; /* the block's pointer, or that of the page which is missing */
	uint64_t span;	      /* how many blocks, from this one on, have the same answer */
	int missing_level;
	struct map_path path;
	size_t index; /* of the missing page, within the last page of the path */
};

/* Returns false if a page is not in memory. out then says which page to load. */
bool map_find(struct pages *pages, const struct map_root *root, uint64_t block, struct map_answer *out);
/*
 * Returns the pointer to the block's leaf, and has the CPU prefetch that leaf's header. Returns a hole if
 * there is no such leaf, or if a page above it is not in memory.
 */
struct block_ptr map_prefetch_leaf(struct pages *pages, const struct map_root *root, uint64_t block);
/* Waits for the missing page. map_find then gets further, if it is called before the fiber's next wait. */
int map_wait(struct pages *pages, struct map_answer *miss, struct err *err);
/* Starts loading the leaves that follow a missing one, for a reader that will want this many blocks. */
void map_load_ahead(struct pages *pages, const struct map_answer *miss, uint64_t blocks,
		    enum bucket_priority priority, const void *owner);

/*
 * Yields the page at this level that covers the block, with a reference that the caller releases. Yields NULL
 * if that range is all holes, or if the level is above the root.
 */
int map_get_page(struct pages *pages, const struct map_root *root, unsigned level, uint64_t block,
		 struct page **out, struct err *err);
/* Yields how many blocks from this one on lie in a subtree that both maps share; 0 if this block differs. */
int map_shared_span(struct pages *pages, struct map_root a, struct map_root b, uint64_t block, uint64_t *span,
		    struct err *err);

/* The blocks from this one to the end of its aligned range of 2^shift. */
static inline uint64_t span_from(uint64_t block, unsigned shift)
{
	return (UINT64_C(1) << shift) - (block & ((UINT64_C(1) << shift) - 1));
}

/* More blocks than any volume has, but far from overflowing when it is added to a block number. */
#define SPAN_ENDLESS (UINT64_C(1) << 48)
