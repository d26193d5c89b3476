#include "blkd/fleet/block_set.h"

#include "blkd/hot/batch.h"

enum {
	LEAF_BLOCKS = 1 << LEAF_BITS,
	PAGES_AHEAD = 64
};

static void load_ahead(struct pages *pages, const struct leaf *list, size_t count, int level)
{
	for (size_t i = 0; i < count; i++) {
		if (!pages_find(pages, &list[i].ptr, level))
			pages_load(pages, &list[i].ptr, level, BUCKET_PREFETCH, NULL);
	}
}

/* Replaces the pages of one level by their children. */
static int descend(struct block_set *block_set, unsigned level, struct err *err)
{
	AUTO_FREE struct leaf *above = block_set->leaves.items;
	size_t count = block_set->leaves.len;
	int rc = 0;

	block_set->leaves.items = NULL;
	block_set->leaves.len = block_set->leaves.room = 0;
	for (size_t i = 0; i < count && rc == 0; i++) {
		struct page *page;

		if (i % PAGES_AHEAD == 0) {
			load_ahead(block_set->layers->pages, above + i, MIN(count - i, PAGES_AHEAD),
				   (int)level);
			fiber_yield();
		}
		rc = pages_get(block_set->layers->pages, &above[i].ptr, (int)level, &page, err);
		for (uint64_t j = 0; page && j < page->len; j++) {
			if (ptr_is_stored(&page->entries[j]))
				vec_push(&block_set->leaves,
					 (struct leaf){ page->entries[j],
							above[i].first_block + (j << level_shift(level)) });
		}
		page_decref(page);
	}
	return rc;
}

int block_set_open(struct layers *layers, const struct block_set_name *name, struct block_set *out,
		   struct err *err)
{
	int rc;

	*out = (struct block_set){ .layers = layers };
	read_cache_wait_loaded(layers->cache->read_cache);
	rc = hot_set_load(layers->pages, &name->hot, &out->set, err);
	if (name->hot_only || !name->map.height)
		return rc;
	vec_push(&out->leaves, (struct leaf){ .ptr = name->map.ptr });
	for (unsigned level = name->map.height - 1U; level > 0 && rc == 0; level--)
		rc = descend(out, level, err);
	return rc;
}

int block_set_resolve(struct block_set *block_set, const struct block_set_name *name, struct err *err)
{
	size_t count = name->hot_only ? block_set->set.entries.len : 0;
	AUTO_FREE uint64_t *blocks = mem_zalloc(count, sizeof(*blocks));
	AUTO_FREE struct block_ptr *ptrs = mem_zalloc(count, sizeof(*ptrs));
	int rc;

	for (size_t i = 0; i < count; i++)
		blocks[i] = block_set->set.entries.items[i].block;
	rc = batch_resolve(block_set->layers->pages, &name->map, blocks, count, ptrs, err);
	for (size_t i = 0; i < count && rc == 0; i++) {
		if (ptr_is_stored(&ptrs[i]))
			vec_push(&block_set->blocks, ptrs[i]);
	}
	return rc;
}

void block_set_close(struct block_set *block_set)
{
	hot_set_free(&block_set->set);
	free(block_set->leaves.items);
	free(block_set->blocks.items);
}

struct tour {
	const struct block_set *block_set;
	const struct block_set_visit *how;
};

static int visit_leaves(void *arg, size_t index, struct err *err)
{
	const struct tour *tour = arg;
	struct pages *pages = tour->block_set->layers->pages;
	size_t first = index * tour->how->batch_mib, found = 0;
	size_t count = MIN(tour->block_set->leaves.len - first, tour->how->batch_mib);
	const struct leaf *leaves = tour->block_set->leaves.items + first;
	AUTO_FREE struct block_ptr *ptrs = mem_zalloc(count * LEAF_BLOCKS, sizeof(*ptrs));
	int rc = fiber_check_deadline("a walk of the map", err);

	load_ahead(pages, leaves, count, 0);
	fiber_yield();
	for (size_t i = 0; i < count && rc == 0; i++) {
		struct page *page;

		rc = pages_get(pages, &leaves[i].ptr, 0, &page, err);
		for (size_t j = 0; page && j < page->len; j++) {
			if (ptr_is_stored(&page->entries[j]))
				ptrs[found++] = page->entries[j];
		}
		page_decref(page);
	}
	return rc < 0 ? rc : tour->how->visit(tour->how->arg, ptrs, found, err);
}

static int visit_blocks(void *arg, size_t index, struct err *err)
{
	const struct tour *tour = arg;
	size_t each = tour->how->batch_mib * LEAF_BLOCKS, first = index * each;

	fiber_yield();
	return tour->how->visit(tour->how->arg, tour->block_set->blocks.items + first,
				MIN(tour->block_set->blocks.len - first, each), err);
}

int block_set_each(const struct block_set *block_set, const struct block_set_visit *how, struct err *err)
{
	struct tour tour = { block_set, how };

	if (block_set->leaves.len)
		return fiber_each(div_round_up(block_set->leaves.len, how->batch_mib), how->width,
				  visit_leaves, &tour, err);
	return fiber_each(div_round_up(block_set->blocks.len, how->batch_mib * LEAF_BLOCKS), how->width,
			  visit_blocks, &tour, err);
}
