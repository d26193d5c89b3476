/*
 * An update works a level at a time, from the leaves up. The pages that it rewrites at one level are the
 * changes for the level above.
 */
#include "blkd/map/update.h"

#include <string.h>

#include "base/check.h"

enum {
	PAGES_AT_ONCE = 128,	/* rewritten as one batch, whose old and new pages are all in memory */
	LOADS_AT_ONCE = 64,	/* hides the store's latency when the old pages are not cached */
	CHANGES_PER_TURN = 8192 /* going through them, or sorting them, takes about a millisecond */
};

/* One page, and the changes that touch it. */
struct rewrite {
	uint64_t index;
	const struct map_change *changes;
	size_t count;
	struct page *old;
};

struct level {
	struct map_writer *writer;
	const struct map_root *old_root;
	unsigned number;
	struct rewrite rewrites[PAGES_AT_ONCE];
	size_t rewrite_count;
	VEC(struct map_change) above;
};

static void release_pages(struct map_writer *writer)
{
	while (writer->referenced.len)
		page_decref(writer->referenced.items[--writer->referenced.len]);
}

int map_writer_finish(struct map_writer *writer, int rc, struct err *err)
{
	if (rc == 0)
		rc = packer_upload(&writer->packer, err);
	packer_free(&writer->packer);
	release_pages(writer);
	free(writer->referenced.items);
	for (size_t i = 0; i < writer->replaced.len && rc == 0; i++) {
		pages_set_replaced(writer->pages, writer->replaced.items[i]);
		if ((i + 1) % CHANGES_PER_TURN == 0)
			fiber_yield();
	}
	free(writer->replaced.items);
	return rc;
}

struct page_encoding {
	struct page **pages;
	struct buf *encoded;
	size_t count;
};

static void encode_pages(void *arg)
{
	struct page_encoding *job = arg;

	for (size_t i = 0; i < job->count; i++)
		page_encode(&job->encoded[i], job->pages[i]);
}

int map_writer_add(struct map_writer *writer, struct page **pages, size_t count, struct block_ptr *ptrs,
		   struct err *err)
{
	AUTO_FREE struct buf *encoded = mem_zalloc(count, sizeof(*encoded));
	AUTO_FREE struct frame *frames = mem_zalloc(count, sizeof(*frames));
	struct page_encoding job = { pages, encoded, count };
	unsigned level = count && pages[0]->level > 0 ? (unsigned)pages[0]->level : 0;
	int rc = 0;

	if (packer_is_full(&writer->packer) ||
	    writer->referenced.len >=
		    pages_at_once(writer->pages, level, writer->packer.packs->pack_blocks)) {
		rc = packer_upload(&writer->packer, err);
		release_pages(writer);
	}
	/* A small checkpoint changes one page at a level, which is not worth a hand-off to a worker. */
	if (count > 4)
		fiber_offload(WORK_BACKGROUND, encode_pages, &job);
	else
		encode_pages(&job);
	for (size_t i = 0; i < count; i++) {
		frames[i] = (struct frame){
			.is_blob = true, .count = 1, .data = encoded[i].data, .len = encoded[i].len
		};
		frames[i].items[0].addr = pages[i]->addr = packer_next_addr(&writer->packer);
	}
	if (rc == 0)
		rc = packer_add_frames(&writer->packer, frames, count, ptrs, err);
	for (size_t i = 0; i < count; i++) {
		ptrs[i].addr = pages[i]->addr;
		if (!writer->is_last) {
			pages[i]->refcount++;
			vec_push(&writer->referenced, pages[i]);
		}
		pages_add(writer->pages, pages[i], &encoded[i]);
		buf_free(&encoded[i]);
	}
	return rc;
}

static int load_old(void *arg, size_t index, struct err *err)
{
	struct level *level = arg;
	struct rewrite *rewrite = &level->rewrites[index];

	return map_get_page(level->writer->pages, level->old_root, level->number,
			    rewrite->index << level_shift(level->number + 1), &rewrite->old, err);
}

/* Builds the changed page. Returns false if nothing changes. *out is NULL if the page ends up all holes. */
static bool apply(const struct level *level, const struct rewrite *rewrite, struct page **out)
{
	size_t width = level_entries(level->number), len = rewrite->old ? rewrite->old->len : 0;
	const struct map_change *last = &rewrite->changes[rewrite->count - 1];
	struct block_ptr entries[1 << BRANCH_BITS];
	uint64_t start = rewrite->index * width;
	bool changed = false;

	len = MIN(MAX(len, last->first + last->count - start), width);
	page_expand(rewrite->old, entries, len);
	for (const struct map_change *change = rewrite->changes; change < rewrite->changes + rewrite->count;
	     change++) {
		for (uint64_t at = MAX(change->first, start);
		     at < MIN(change->first + change->count, start + width); at++) {
			changed |= !addr_equal(entries[at - start].addr, change->ptr.addr);
			entries[at - start] = change->ptr;
		}
	}
	while (len > 0 && ptr_is_hole(&entries[len - 1]))
		len--;
	*out = changed && len ? page_new((int)level->number, entries, len) : NULL;
	return changed;
}

static int flush_rewrites(struct level *level, struct err *err)
{
	struct page *fresh[PAGES_AT_ONCE];
	struct block_ptr ptrs[PAGES_AT_ONCE] = { 0 };
	size_t places[PAGES_AT_ONCE], count = 0;
	int rc = fiber_each(level->rewrite_count, LOADS_AT_ONCE, load_old, level, err);

	for (size_t i = 0; i < level->rewrite_count; i++) {
		if (rc == 0 && apply(level, &level->rewrites[i], &fresh[count])) {
			if (level->rewrites[i].old)
				vec_push(&level->writer->replaced, level->rewrites[i].old->addr);
			places[count] = level->above.len;
			count += fresh[count] != NULL;
			vec_push(&level->above, (struct map_change){ level->rewrites[i].index, 1, PTR_HOLE });
		}
		page_decref(level->rewrites[i].old);
	}
	level->rewrite_count = 0;
	if (count)
		rc = map_writer_add(level->writer, fresh, count, ptrs, err);
	for (size_t i = 0; i < count; i++)
		level->above.items[places[i]].ptr = ptrs[i];
	return rc;
}

static int add_rewrite(struct level *level, uint64_t index, const struct map_change *change, struct err *err)
{
	struct rewrite *last = level->rewrite_count ? &level->rewrites[level->rewrite_count - 1] : NULL;
	int rc = 0;

	if (last && last->index == index) {
		last->count++;
		return 0;
	}
	if (level->rewrite_count == pages_at_once(level->writer->pages, level->number, PAGES_AT_ONCE))
		rc = flush_rewrites(level, err);
	level->rewrites[level->rewrite_count++] = (struct rewrite){ index, change, 1, NULL };
	return rc;
}

static int compare_changes(const void *a, const void *b)
{
	return compare_u64(((const struct map_change *)a)->first, ((const struct map_change *)b)->first);
}

static void sort_changes(void *arg)
{
	struct level *level = arg;

	vec_sort(&level->above, compare_changes);
}

static void sort_above(struct level *level)
{
	if (level->above.len > CHANGES_PER_TURN)
		fiber_offload(WORK_BACKGROUND, sort_changes, level);
	else
		sort_changes(level);
}

/* Pages that a hole covers wholly are never read: they become a hole in the level above. */
static int rewrite_level(struct level *level, const struct map_change *changes, size_t count, uint64_t limit,
			 struct err *err)
{
	uint64_t width = level_entries(level->number);
	int rc = 0;

	for (size_t i = 0; i < count && rc == 0; i++) {
		uint64_t end = MIN(changes[i].first + changes[i].count, limit);

		for (uint64_t at = changes[i].first; at < end && rc == 0;) {
			uint64_t whole = at % width ? 0 : (end - at) / width;

			ASSERT(!whole || ptr_is_hole(&changes[i].ptr));
			if (whole)
				vec_push(&level->above, (struct map_change){ at / width, whole, PTR_HOLE });
			else
				rc = add_rewrite(level, at / width, &changes[i], err);
			at = (at / width + MAX(whole, 1)) * width;
		}
		if ((i + 1) % CHANGES_PER_TURN == 0)
			fiber_yield();
	}
	if (rc == 0)
		rc = flush_rewrites(level, err);
	sort_above(level);
	return rc;
}

static uint8_t height_for(const struct map_root *root, const struct map_change *changes, size_t count)
{
	uint8_t height = root->height;

	while (count && ptr_is_hole(&changes[count - 1].ptr))
		count--;
	while (count && (height == 0 || changes[count - 1].first >> level_shift(height)))
		height++;
	return height;
}

int map_update(struct map_writer *writer, struct map_root *root, const struct map_change *changes,
	       size_t count, struct err *err)
{
	const struct map_root old = *root;
	uint8_t height = height_for(root, changes, count);
	AUTO_FREE struct level *level = NEW(struct level);
	AUTO_FREE struct map_change *below = NULL;
	int rc = 0;

	for (unsigned number = 0; number < height && rc == 0; number++) {
		*level = (struct level){ .writer = writer, .old_root = &old, .number = number };
		rc = rewrite_level(level, changes, count,
				   UINT64_C(1) << (level_shift(height) - level_shift(number)), err);
		/*
		 * When a map grows taller, its old root becomes the first child of a new page, unless it was
		 * rewritten.
		 */
		if (number + 1 == old.height && (!level->above.len || level->above.items[0].first > 0)) {
			vec_push(&level->above, (struct map_change){ 0, 1, old.ptr });
			sort_above(level);
		}
		free(below);
		changes = below = level->above.items;
		count = level->above.len;
	}
	if (rc == 0 && height)
		*root = count && !ptr_is_hole(&changes[0].ptr) ? (struct map_root){ changes[0].ptr, height }
							       : (struct map_root){ 0 };
	return rc;
}
