/*
 * A page is marked when it is first reached, and is followed only then, so a page that many maps share is
 * read once. Marks take a bit for each item, and a few bytes for each live frame.
 */
#include "blkd/gc/mark.h"

#include "base/check.h"
#include "blkd/schema/snapshot.h"

enum {
	LOADS_AT_ONCE = 64 /* hides the store's latency, and leaves a third of the fetcher's slots free */
};

enum map_kind {
	MAP_OF_BLOCKS,
	MAP_OF_SNAPSHOTS,
	MAP_OF_HOT_SET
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

/* Returns whether the block or page was not marked before. */
static bool mark(struct marks *marks, const struct block_ptr *ptr, const void *origin)
{
	struct pack_use *use = ptr_is_stored(ptr) ? marks_find(marks, pack_of(ptr->addr)) : NULL;

	ASSERT(!marks->is_complete);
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

static bool mark_page(struct map_walk *walk, struct map_step *step)
{
	return mark(container_of(walk, struct marks, walk), &step->ptr, step->context);
}

void marks_add_root(struct marks *marks, const struct map_root *root, bool is_index)
{
	map_walk_add(&marks->walk, root, is_index ? MAP_OF_SNAPSHOTS : MAP_OF_BLOCKS, marks->origin);
}

/* A hot set is always one leaf, whatever its root says. */
static void marks_add_hot(struct marks *marks, const struct map_root *hot)
{
	map_walk_add(&marks->walk, &(struct map_root){ hot->ptr, 1 }, MAP_OF_HOT_SET, NULL);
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

void marks_report_progress(struct marks *marks)
{
	if (marks->on_progress)
		marks->on_progress(marks);
}

static int page_failed(struct marks *marks, const struct map_step *step, int rc, struct err *err)
{
	/* GC roots do not protect hot sets, so one may have been collected. Nothing depends on it. */
	if (step->kind == MAP_OF_HOT_SET && (rc == -EBADMSG || rc == -ENOENT))
		return 0;
	if (marks->page_failed)
		return marks->page_failed(marks, step->context, err);
	return err_set(err, rc == -ENOENT ? -EBADMSG : rc, "%s", err->text);
}

static int follow_page(struct map_walk *walk, const struct map_step *step, struct err *err)
{
	struct marks *marks = container_of(walk, struct marks, walk);
	struct page *page;
	int rc = pages_get_if_present(marks->gc->pages, &step->ptr, step->level, &page, err);

	if (rc < 0)
		return page_failed(marks, step, rc, err);
	if (step->level == PAGE_BLOB) {
		marks->origin = step->context;
		rc = index_shard_each(page, mark_snapshot, marks, err);
	} else if (step->level > 0 || step->kind == MAP_OF_SNAPSHOTS) {
		map_walk_descend(walk, step, page);
	} else {
		for (size_t i = 0; i < page->len; i++) {
			struct block_ptr ptr = page_entry(page, i);

			mark(marks, &ptr, step->context);
		}
	}
	page_decref(page);
	marks_report_progress(marks);
	return rc < 0 ? page_failed(marks, step, rc, err) : 0;
}

struct marks marks_of(const struct gc_context *gc)
{
	return (struct marks){ .gc = gc, .walk = { mark_page, follow_page, LOADS_AT_ONCE } };
}

int marks_follow(struct marks *marks, struct err *err)
{
	return map_walk_run(&marks->walk, err);
}

static int compare_frames(const void *a, const void *b)
{
	return compare_u64(((const struct frame_use *)a)->offset, ((const struct frame_use *)b)->offset);
}

/* A frame gets an entry each time that marking returns to it. This sorts the entries, and merges them. */
void marks_end(struct marks *marks)
{
	size_t steps = 0;

	ASSERT(marks->walk.backlog.len == 0);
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
	marks->is_complete = true;
}

void marks_free(struct marks *marks)
{
	list_each(use, &marks->uses, struct pack_use, link) {
		free(use->frames.items);
		free(use);
	}
	table_free(&marks->by_id);
	free(marks->walk.backlog.items);
}
