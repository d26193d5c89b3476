/*
 * A set lists leaf pages rather than blocks, so it stays small for a large disk. One leaf covers 1 MiB, which
 * is why batches are sized in MiB.
 */
#include "blkd/fleet/block_set.h"

#include "blkd/hot/batch.h"
#include "blkd/map/walk.h"

enum {
	LEAF_BLOCKS = 1 << LEAF_BITS,
	PAGES_AHEAD = 64 /* requested early, so that their round trips overlap */
};

static void load_ahead(struct pages *pages, const struct block_ptr *ptr, int level)
{
	if (!pages_find(pages, ptr, level))
		pages_load(pages, ptr, level, BUCKET_PREFETCH, NULL);
}

/* A page is written after all that it points at, so nothing below an older page can be in the set. */
static bool is_in_set(const struct block_set *block_set, const struct block_ptr *ptr)
{
	struct block_addr after = block_set->after;

	return ptr_is_stored(ptr) &&
	       (!after.node || (ptr->addr.node == after.node && ptr->addr.number > after.number));
}

/* The leaves are only listed for now. block_set_each reads them. */
static bool list_leaf(struct map_walk *walk, struct map_step *step)
{
	struct block_set *block_set = step->context;

	(void)walk;
	if (!is_in_set(block_set, &step->ptr))
		return false;
	if (step->level == 0)
		vec_push(&block_set->leaves, step->ptr);
	return step->level > 0;
}

static int read_upper_page(struct map_walk *walk, const struct map_step *step, struct err *err)
{
	const struct block_set *block_set = step->context;
	struct pages *pages = block_set->layers->pages;
	struct page *page;
	bool must_wait = !pages_find(pages, &step->ptr, step->level);
	int rc;

	load_ahead(pages, &step->ptr, step->level);
	for (size_t i = 1; must_wait && i < PAGES_AHEAD && i <= walk->backlog.len; i++) {
		const struct map_step *next = &walk->backlog.items[walk->backlog.len - i];

		load_ahead(pages, &next->ptr, next->level);
	}
	rc = pages_get(pages, &step->ptr, step->level, &page, err);
	if (page)
		map_walk_descend(walk, step, page);
	page_decref(page);
	return rc;
}

int block_set_open(struct layers *layers, const struct block_set_name *name, struct block_set *out,
		   struct err *err)
{
	struct map_walk walk = { list_leaf, read_upper_page, 1, .in_order = true };
	int rc;

	*out = (struct block_set){ .layers = layers, .after = name->after };
	read_cache_wait_loaded(layers->cache->read_cache);
	rc = hot_set_load(layers->pages, &name->hot, &out->set, err);
	if (rc < 0 || name->hot_only)
		return rc;
	map_walk_add(&walk, &name->map, 0, out);
	return map_walk_run(&walk, err);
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

struct traversal {
	const struct block_set *block_set;
	const struct block_set_visit *how;
};

static int visit_leaves(void *arg, size_t index, struct err *err)
{
	const struct traversal *traversal = arg;
	struct pages *pages = traversal->block_set->layers->pages;
	size_t first = index * traversal->how->batch_mib, found = 0;
	size_t count = MIN(traversal->block_set->leaves.len - first, traversal->how->batch_mib);
	const struct block_ptr *leaves = traversal->block_set->leaves.items + first;
	AUTO_FREE struct block_ptr *ptrs = mem_zalloc(count * LEAF_BLOCKS, sizeof(*ptrs));
	int rc = fiber_check_deadline("a walk of the map", err);

	for (size_t i = 0; i < count; i++)
		load_ahead(pages, &leaves[i], 0);
	fiber_yield();
	for (size_t i = 0; i < count && rc == 0; i++) {
		struct page *page;

		rc = pages_get(pages, &leaves[i], 0, &page, err);
		for (size_t j = 0; page && j < page->len; j++) {
			struct block_ptr ptr = page_entry(page, j);

			if (is_in_set(traversal->block_set, &ptr))
				ptrs[found++] = ptr;
		}
		page_decref(page);
	}
	return rc < 0 ? rc : traversal->how->visit(traversal->how->arg, ptrs, found, err);
}

static int visit_blocks(void *arg, size_t index, struct err *err)
{
	const struct traversal *traversal = arg;
	size_t each = traversal->how->batch_mib * LEAF_BLOCKS, first = index * each;

	fiber_yield();
	return traversal->how->visit(traversal->how->arg, traversal->block_set->blocks.items + first,
				     MIN(traversal->block_set->blocks.len - first, each), err);
}

int block_set_each(const struct block_set *block_set, const struct block_set_visit *how, struct err *err)
{
	struct traversal traversal = { block_set, how };

	if (block_set->leaves.len)
		return fiber_each(div_round_up(block_set->leaves.len, how->batch_mib), how->width,
				  visit_leaves, &traversal, err);
	return fiber_each(div_round_up(block_set->blocks.len, how->batch_mib * LEAF_BLOCKS), how->width,
			  visit_blocks, &traversal, err);
}
