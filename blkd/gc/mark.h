/* The collector's first half: finds every block and page that some root reaches. */
#pragma once

#include "blkd/gc/context.h"
#include "blkd/map/walk.h"
#include "blkd/schema/head.h"

struct frame_use {
	uint32_t offset, len;
	uint16_t items, live;
	bool may_be_missing; /* no head reaches it */
};

/* Of a pack as it was first written, wherever its blocks are now. */
struct pack_use {
	struct table_link by_id;
	struct link link;
	struct pack_id id;
	const void *first_origin;     /* if no head reaches the pack, the origin that first did */
	VEC(struct frame_use) frames; /* by offset, once marking has ended */
	uint8_t live[PACK_ITEMS_MAX / 8];
};

struct marks {
	const struct gc_context *gc;
	/* In place of the collector's own marking, or NULL. Returns whether to go below a page. */
	bool (*mark)(struct marks *marks, const struct block_ptr *ptr);
	/* Or NULL. err says why, with -ENOENT if the page is certainly missing. Returns 0 to pass over it. */
	int (*page_failed)(struct marks *marks, const void *origin, struct err *err);
	/* Or NULL. Called often, from any of the fibers that work on the marks, and it may wait. */
	void (*on_progress)(struct marks *marks);
	void *origin;	     /* the caller's name for the roots that it adds next */
	bool may_be_missing; /* all that heads reach has been marked, and the rest may have been collected */

	bool is_complete; /* every root has been followed to its end, so whatever is unmarked is garbage */
	struct table by_id;
	struct list uses;
	struct map_walk walk;
};

struct marks marks_of(const struct gc_context *gc);
void marks_add_root(struct marks *marks, const struct map_root *root, bool is_index);
void marks_add_head(struct marks *marks, const struct head *head);
/* Waits while it follows the roots added so far. A page that cannot be read fails it, by default. */
int marks_follow(struct marks *marks, struct err *err);
void marks_report_progress(struct marks *marks);
void marks_end(struct marks *marks);
void marks_free(struct marks *marks);

struct pack_use *marks_find(const struct marks *marks, struct pack_id id);
bool marks_has(const struct marks *marks, struct block_addr addr);
