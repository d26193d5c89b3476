/* A page is marked when it is reached, and the marking function decides whether it is followed. */
#include "blkd/gc/mark.h"

#include "blkd/gc/summary.h"
#include "blkd/schema/snapshot.h"

enum {
	LOADS_AT_ONCE = 64 /* hides the store's latency, and leaves a third of the fetcher's slots free */
};

static bool mark_page(struct map_walk *walk, struct map_step *step)
{
	struct marks *marks = container_of(walk, struct marks, walk);

	return marks->mark(marks, &step->ptr);
}

/* A hot set is always one leaf, whatever its root says. */
static void add_maps(struct marks *marks, const struct map_root *root, const struct map_root *hot)
{
	map_walk_add(&marks->walk, root, MAP_OF_BLOCKS, NULL);
	map_walk_add(&marks->walk, &(struct map_root){ hot->ptr, 1 }, MAP_OF_HOT_SET, NULL);
}

void marks_add_head(struct marks *marks, const struct head *head)
{
	add_maps(marks, &head->root, &head->hot);
	map_walk_add(&marks->walk, &head->snapshots, MAP_OF_SNAPSHOTS, NULL);
}

static void mark_snapshot(void *arg, const struct snapshot *snapshot)
{
	add_maps(arg, &snapshot->root, &snapshot->hot);
}

static int follow_page(struct map_walk *walk, const struct map_step *step, struct err *err)
{
	struct marks *marks = container_of(walk, struct marks, walk);
	struct page *page;
	int rc = pages_get(marks->gc->pages, &step->ptr, step->level, &page, err);

	/* GC roots do not protect hot sets, so one may have been collected. Nothing depends on it. */
	if (rc < 0)
		return step->kind == MAP_OF_HOT_SET && rc == -EBADMSG ? 0 : rc;
	if (step->level == PAGE_BLOB) {
		rc = index_shard_each(page, mark_snapshot, marks, err);
	} else if (step->level > 0 || step->kind == MAP_OF_SNAPSHOTS) {
		map_walk_descend(walk, step, page);
	} else {
		for (size_t i = 0; i < page->len; i++) {
			struct block_ptr ptr = page_entry(page, i);

			if (ptr_is_stored(&ptr))
				marks->mark(marks, &ptr);
		}
	}
	page_decref(page);
	return rc;
}

struct marks marks_of(const struct gc_context *gc)
{
	return (struct marks){ .gc = gc, .walk = { mark_page, follow_page, LOADS_AT_ONCE } };
}

int marks_follow(struct marks *marks, struct err *err)
{
	return map_walk_run(&marks->walk, err);
}

void marks_free(struct marks *marks)
{
	free(marks->walk.backlog.items);
}
