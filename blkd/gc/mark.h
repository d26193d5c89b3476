/*
 * Marking, which finds every block and page that a set of roots reaches. The usage scan follows maps in the
 * same way, with a marking function of its own. Only the fibers of one run or scan use a struct marks.
 */
#pragma once

#include "blkd/gc/context.h"
#include "blkd/map/walk.h"
#include "blkd/schema/head.h"

struct frame_use {
	uint32_t offset, len;
	uint16_t items, live;
	bool may_be_missing; /* no head reaches it */
};

/* What is marked in a pack as it was first written, wherever compaction has moved its blocks since. */
struct pack_use {
	struct table_link by_id;
	struct link link;
	struct pack_id id;
	const void *first_origin;	  /* the origin that first reached it; NULL if a head does */
	VEC(struct frame_use) frames;	  /* sorted by offset, once marking has ended */
	uint8_t live[PACK_ITEMS_MAX / 8]; /* a bit for each item */
};

/* Made by marks_of. The caller may then set the three callbacks, each of which may be NULL. */
struct marks {
	const struct gc_context *gc;
	/* Replaces the collector's own marking. For a page, it returns whether to follow its pointers. */
	bool (*mark)(struct marks *marks, const struct block_ptr *ptr);
	/*
	 * Called when a page cannot be read. err says why, with -ENOENT if the page is certainly missing.
	 * Returns 0 to pass over the page, or the error with which marking fails.
	 */
	int (*page_failed)(struct marks *marks, const void *origin, struct err *err);
	/* Called often, from any of the fibers of the run. It may wait. */
	void (*on_progress)(struct marks *marks);
	/* The caller's tag for the roots that it adds next, which page_failed gets back. */
	void *origin;
	/* Set once all that heads reach is marked. What is found after that may have been collected. */
	bool may_be_missing;

	bool is_complete; /* every root has been followed, so whatever is unmarked is garbage */
	struct table by_id;
	struct list uses;
	struct map_walk walk;
};

struct marks marks_of(const struct gc_context *gc);
void marks_add_root(struct marks *marks, const struct map_root *root, bool is_index);
/* Adds the head's map, its hot set and its snapshots. */
void marks_add_head(struct marks *marks, const struct head *head);
/* Waits while it follows the roots added so far. Without page_failed, any unreadable page is a failure. */
int marks_follow(struct marks *marks, struct err *err);
void marks_report_progress(struct marks *marks);
/* Call this once every root has been followed. It yields to the loop now and then. */
void marks_end(struct marks *marks);
void marks_free(struct marks *marks);

/* NULL if nothing in the pack is marked. */
struct pack_use *marks_find(const struct marks *marks, struct pack_id id);
bool marks_has(const struct marks *marks, struct block_addr addr);
