/* Looking things up in a published map. Only the calls that take an err wait. */
#pragma once

#include "blkd/map/pages.h"

/* The pages above a missing one. Whoever waits for that holds them, or a tight budget could starve it. */
struct map_path {
	struct page *pages[MAP_HEIGHT_MAX];
	size_t len;
};

void map_path_incref(const struct map_path *path);
void map_path_decref(struct map_path *path);

struct map_answer {
	struct block_ptr ptr; /* the block's; or that of the page which is missing */
	uint64_t span;	      /* blocks from here on for which the answer holds */
	int missing_level;
	struct map_path path;
	size_t index; /* of the missing page, in the last of the path */
};

/* False if a page has to be loaded first. */
bool map_find(struct pages *pages, const struct map_root *root, uint64_t block, struct map_answer *out);
/* Names the block's leaf, and prefetches its entry there. NULL if it has none, or a page above is missing. */
const struct block_ptr *map_prefetch_leaf(struct pages *pages, const struct map_root *root, uint64_t block);
/* Waits for the missing page. map_find then gets further, if it is called before the next wait. */
int map_wait(struct pages *pages, struct map_answer *miss, struct err *err);
/* Starts loading the pages that follow a missing leaf, for a reader that will want this many blocks. */
void map_load_ahead(struct pages *pages, const struct map_answer *miss, uint64_t blocks,
		    enum bucket_priority priority, const void *owner);

/* The held page at a level that covers a block; NULL if that is all holes, or above the root. */
int map_get_page(struct pages *pages, const struct map_root *root, unsigned level, uint64_t block,
		 struct page **out, struct err *err);
/* How many blocks from here on lie in a subtree that both maps share; 0 if this block differs. */
int map_shared_span(struct pages *pages, struct map_root a, struct map_root b, uint64_t block, uint64_t *span,
		    struct err *err);

static inline uint64_t span_from(uint64_t block, unsigned shift)
{
	return (UINT64_C(1) << shift) - (block & ((UINT64_C(1) << shift) - 1));
}

#define SPAN_ENDLESS (UINT64_C(1) << 48)
