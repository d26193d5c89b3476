/* Each lookup follows one path from the root. map_shared_span follows two, until they meet. */
#include "blkd/map/map.h"

enum {
	AHEAD_PAGES_MAX = 256, /* leaves for 256 MiB; bounds the loads that one read starts */
	DIFF_PAGES_MAX = 64,   /* that a comparison of two maps loads at once */
	STEPS_AHEAD = 64       /* how many steps of read-ahead the leaves are loaded for */
};

static size_t index_in(unsigned level, uint64_t block)
{
	return (block >> level_shift(level)) & (level_entries(level) - 1);
}

static bool covers(const struct map_root *root, uint64_t block)
{
	return root->height && block >> level_shift(root->height) == 0;
}

bool map_find(struct pages *pages, const struct map_root *root, uint64_t block, struct map_answer *out)
{
	struct block_ptr ptr = root->ptr;
	unsigned level = root->height;

	if (!covers(root, block)) {
		*out = (struct map_answer){ .span = SPAN_ENDLESS };
		return true;
	}
	out->path.len = 0;
	for (; level > 0 && !ptr_is_hole(&ptr); level--) {
		struct page *page = pages_find(pages, &ptr, (int)level - 1);

		if (!page) {
			out->ptr = ptr;
			out->missing_level = (int)level - 1;
			return false;
		}
		out->path.pages[out->path.len++] = page;
		out->index = index_in(level - 1, block);
		ptr = page_entry(page, out->index);
	}
	out->ptr = ptr;
	out->span = span_from(block, level_shift(level));
	return true;
}

struct block_ptr map_prefetch_leaf(struct pages *pages, const struct map_root *root, uint64_t block)
{
	struct block_ptr ptr = root->ptr;

	if (!covers(root, block))
		return PTR_HOLE;
	for (unsigned level = root->height - 1u; level > 0 && !ptr_is_hole(&ptr); level--)
		ptr = page_entry(pages_find(pages, &ptr, (int)level), index_in(level, block));
	if (!ptr_is_hole(&ptr))
		pages_prefetch(pages, &ptr);
	return ptr;
}

void map_path_incref(const struct map_path *path)
{
	for (size_t i = 0; i < path->len; i++)
		path->pages[i]->refcount++;
}

void map_path_decref(struct map_path *path)
{
	while (path->len)
		page_decref(path->pages[--path->len]);
}

int map_wait(struct pages *pages, struct map_answer *miss, struct err *err)
{
	struct page *page;
	int rc;

	map_path_incref(&miss->path);
	rc = pages_get(pages, &miss->ptr, miss->missing_level, &page, err);
	page_decref(page);
	map_path_decref(&miss->path);
	return rc;
}

void map_load_ahead(struct pages *pages, const struct map_answer *miss, uint64_t blocks,
		    enum bucket_priority priority, const void *owner)
{
	if (miss->path.len == 0 || miss->missing_level != 0)
		return;
	/* Read-ahead will take more steps of this size, and they should not each have to wait for a leaf. */
	if (priority == BUCKET_PREFETCH)
		blocks *= STEPS_AHEAD;
	for (size_t i = 1; i <= MIN(blocks >> LEAF_BITS, pages_at_once(pages, 0, AHEAD_PAGES_MAX)); i++) {
		struct block_ptr ptr = page_entry(miss->path.pages[miss->path.len - 1], miss->index + i);

		if (ptr_is_stored(&ptr) && !pages_find(pages, &ptr, 0))
			pages_load_ahead(pages, &ptr, 0, priority, owner);
	}
}

/* Replaces a subtree by its child that covers the block. */
static int descend(struct pages *pages, struct map_root *tree, uint64_t block, struct err *err)
{
	struct page *page = NULL;
	int rc = ptr_is_hole(&tree->ptr) ? 0 : pages_get(pages, &tree->ptr, tree->height - 1, &page, err);

	tree->height--;
	tree->ptr = page_entry(page, index_in(tree->height, block));
	page_decref(page);
	return rc;
}

int map_get_page(struct pages *pages, const struct map_root *root, unsigned level, uint64_t block,
		 struct page **out, struct err *err)
{
	struct map_root tree = *root;
	int rc = 0;

	*out = NULL;
	if (!covers(root, block) || level >= root->height)
		return 0;
	while (rc == 0 && tree.height > level + 1)
		rc = descend(pages, &tree, block, err);
	return rc < 0 || ptr_is_hole(&tree.ptr) ? rc : pages_get(pages, &tree.ptr, (int)level, out, err);
}

/* Returns whether the page had to be requested. */
static bool request(struct pages *pages, const struct block_ptr *ptr, int level)
{
	bool is_missing = ptr_is_stored(ptr) && !pages_find(pages, ptr, level);

	if (is_missing)
		pages_load(pages, ptr, level, BUCKET_DEMAND, NULL);
	return is_missing;
}

/*
 * A comparison goes on to every child in which two pages differ. So if it has to wait for the children at
 * this index, it loads the next ones that differ in the same round trip.
 */
static void load_differing(struct pages *pages, const struct page *a, const struct page *b, unsigned level,
			   size_t index)
{
	size_t count = 0;

	for (; index < level_entries(level) && count < pages_at_once(pages, level - 1, DIFF_PAGES_MAX);
	     index++) {
		struct map_root x = { page_entry(a, index), (uint8_t)level },
				y = { page_entry(b, index), x.height };

		if (!root_equal(&x, &y))
			count += (size_t)request(pages, &x.ptr, (int)level - 1) +
				 request(pages, &y.ptr, (int)level - 1);
		if (count == 0)
			return;
	}
}

/* Like descend, for two subtrees of the same height. */
static int descend_both(struct pages *pages, struct map_root *a, struct map_root *b, uint64_t block,
			struct err *err)
{
	struct page *of_a = NULL, *of_b = NULL;
	unsigned level = a->height - 1u;
	size_t index = index_in(level, block);
	int rc = ptr_is_hole(&a->ptr) ? 0 : pages_get(pages, &a->ptr, (int)level, &of_a, err);

	if (rc == 0 && !ptr_is_hole(&b->ptr))
		rc = pages_get(pages, &b->ptr, (int)level, &of_b, err);
	if (rc == 0 && level > 0)
		load_differing(pages, of_a, of_b, level, index);
	*a = (struct map_root){ page_entry(of_a, index), (uint8_t)level };
	*b = (struct map_root){ page_entry(of_b, index), (uint8_t)level };
	page_decref(of_a);
	page_decref(of_b);
	return rc;
}

int map_shared_span(struct pages *pages, struct map_root a, struct map_root b, uint64_t block, uint64_t *span,
		    struct err *err)
{
	int rc = 0;

	*span = SPAN_ENDLESS;
	if (!covers(&a, block) && !covers(&b, block))
		return 0;
	if (!covers(&a, block))
		a = (struct map_root){ .height = b.height };
	if (!covers(&b, block))
		b = (struct map_root){ .height = a.height };
	while (rc == 0 && (a.height != b.height || (a.height && !root_equal(&a, &b))))
		rc = a.height == b.height ? descend_both(pages, &a, &b, block, err)
					  : descend(pages, a.height > b.height ? &a : &b, block, err);
	*span = root_equal(&a, &b) ? span_from(block, level_shift(a.height)) : 0;
	return rc;
}
