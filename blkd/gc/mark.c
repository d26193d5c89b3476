#include "blkd/gc/mark.h"

#include <string.h>

#include "blkd/map/snapshot_index.h"

enum {
	PAGES_PER_ROUND = 256,
	LOADS_AT_ONCE = 64
};

struct pack_use *marks_find(const struct marks *marks, struct pack_id id)
{
	uint64_t hash = pack_hash(id);

	table_each(use, &marks->by_id, hash, struct pack_use, by_id) {
		if (pack_equal(use->id, id))
			return use;
	}
	return NULL;
}

static bool use_has(const struct pack_use *use, struct block_addr addr)
{
	return use && use->live[addr_index(addr) / 8] >> addr_index(addr) % 8 & 1;
}

bool marks_has(const struct marks *marks, struct block_addr addr)
{
	return use_has(marks_find(marks, pack_of(addr)), addr);
}

/* Returns whether it is newly marked. */
static bool mark(struct marks *marks, const struct block_ptr *ptr, const void *origin)
{
	struct pack_use *use = ptr_is_stored(ptr) ? marks_find(marks, pack_of(ptr->addr)) : NULL;

	if (marks->mark && ptr_is_stored(ptr))
		return marks->mark(marks, ptr);
	if (!ptr_is_stored(ptr) || use_has(use, ptr->addr))
		return false;
	if (!use) {
		use = NEW(struct pack_use);
		use->id = pack_of(ptr->addr);
		use->first_origin = marks->may_be_missing ? origin : NULL;
		table_add(&marks->by_id, &use->by_id, pack_hash(use->id));
		list_push(&marks->uses, &use->link);
	}
	use->live[addr_index(ptr->addr) / 8] |= (uint8_t)(1 << addr_index(ptr->addr) % 8);
	if (!use->frames.len || use->frames.items[use->frames.len - 1].offset != ptr->offset)
		vec_push(&use->frames, (struct frame_use){ ptr->offset, ptr->len, (uint16_t)(ptr->others + 1),
							   0, marks->may_be_missing });
	use->frames.items[use->frames.len - 1].live++;
	return true;
}

static void mark_page(struct marks *marks, const struct block_ptr *ptr, int level, bool in_index)
{
	if (mark(marks, ptr, marks->origin))
		vec_push(&marks->backlog, (struct page_to_mark){ *ptr, marks->origin, level, in_index });
}

void marks_add_root(struct marks *marks, const struct map_root *root, bool is_index)
{
	mark_page(marks, &root->ptr, root->height - 1, is_index);
}

/* Pins do not cover hot sets, so one that cannot be read is passed over. */
static void marks_add_hot(struct marks *marks, const struct map_root *hot)
{
	if (mark(marks, &hot->ptr, NULL))
		vec_push(&marks->backlog, (struct page_to_mark){ hot->ptr, .is_hint = true });
}

void marks_add_head(struct marks *marks, const struct head *head)
{
	marks_add_root(marks, &head->root, false);
	marks_add_hot(marks, &head->hot);
	marks_add_root(marks, &head->snapshots, true);
}

static void mark_snapshot(void *arg, const struct snapshot *snapshot)
{
	marks_add_root(arg, &snapshot->root, false);
	marks_add_hot(arg, &snapshot->hot);
}

struct round {
	struct marks *marks;
	struct page_to_mark pages[PAGES_PER_ROUND];
};

void marks_report_progress(struct marks *marks)
{
	if (marks->on_progress)
		marks->on_progress(marks);
}

static int page_failed(struct marks *marks, const struct page_to_mark *page, int rc, struct err *err)
{
	if (page->is_hint && (rc == -EBADMSG || rc == -ENOENT))
		return 0;
	if (marks->page_failed)
		return marks->page_failed(marks, page->origin, err);
	return err_set(err, rc == -ENOENT ? -EBADMSG : rc, "%s", err->text);
}

static int follow_page(void *arg, size_t index, struct err *err)
{
	struct round *round = arg;
	const struct page_to_mark *next = &round->pages[index];
	struct page *page;
	int rc = pages_get_if_present(round->marks->gc->pages, &next->ptr, next->level, &page, err);

	if (rc < 0)
		return page_failed(round->marks, next, rc, err);
	round->marks->origin = next->origin;
	if (next->level == PAGE_BLOB)
		rc = index_shard_each(page, mark_snapshot, round->marks, err);
	for (size_t i = 0; next->level != PAGE_BLOB && i < page->len; i++) {
		if (next->level > 0 || next->in_index)
			mark_page(round->marks, &page->entries[i], next->level - 1, next->in_index);
		else
			mark(round->marks, &page->entries[i], next->origin);
	}
	page_decref(page);
	if (index % 16 == 15)
		fiber_yield();
	marks_report_progress(round->marks);
	return rc < 0 ? page_failed(round->marks, next, rc, err) : 0;
}

int marks_follow(struct marks *marks, struct err *err)
{
	AUTO_FREE struct round *round = NEW(struct round);
	int rc = 0;

	round->marks = marks;
	while (rc == 0 && marks->backlog.len) {
		size_t count = MIN(marks->backlog.len, PAGES_PER_ROUND);

		marks->backlog.len -= count;
		memcpy(round->pages, marks->backlog.items + marks->backlog.len,
		       count * sizeof(*round->pages));
		rc = fiber_each(count, LOADS_AT_ONCE, follow_page, round, err);
	}
	return rc;
}

static int compare_frames(const void *a, const void *b)
{
	return compare_u64(((const struct frame_use *)a)->offset, ((const struct frame_use *)b)->offset);
}

void marks_end(struct marks *marks)
{
	size_t steps = 0;

	list_each(use, &marks->uses, struct pack_use, link) {
		struct frame_use *frames = use->frames.items;
		size_t kept = 0;

		vec_sort(&use->frames, compare_frames);
		for (size_t i = 0; i < use->frames.len; i++) {
			if (!kept || frames[kept - 1].offset != frames[i].offset) {
				frames[kept++] = frames[i];
				continue;
			}
			frames[kept - 1].live += frames[i].live;
			frames[kept - 1].may_be_missing &= frames[i].may_be_missing;
		}
		use->frames.len = kept;
		if (++steps % 64 == 0)
			fiber_yield();
	}
}

void marks_free(struct marks *marks)
{
	list_each(use, &marks->uses, struct pack_use, link) {
		free(use->frames.items);
		free(use);
	}
	table_free(&marks->by_id);
	free(marks->backlog.items);
}
