/*
 * Follows maps through the page cache for the usage scan, which marks each block and page in a way of its
 * own. The collector has trace.h instead. Only the fibers of one scan use a struct marks.
 */
#pragma once

#include "blkd/gc/context.h"
#include "blkd/map/walk.h"
#include "blkd/schema/head.h"

/* Made by marks_of. The caller then sets mark. */
struct marks {
	const struct gc_context *gc;
	/* For a page, it returns whether to follow its pointers. */
	bool (*mark)(struct marks *marks, const struct block_ptr *ptr);
	struct map_walk walk;
};

struct marks marks_of(const struct gc_context *gc);
/* Adds the head's map, its hot set and its snapshots. */
void marks_add_head(struct marks *marks, const struct head *head);
/* Waits while it follows the heads added so far. Any unreadable page is a failure, but for a hot set's. */
int marks_follow(struct marks *marks, struct err *err);
void marks_free(struct marks *marks);
