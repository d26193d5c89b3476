/*
 * Walks whole maps from their roots down, on a fiber. The walk decides which page comes next and how many
 * are read at once. Its caller reads each page, because callers differ in where they read from and in what a
 * failure means to them. To look up single blocks, see map.h.
 */
#pragma once

#include "base/fiber.h"
#include "blkd/schema/page.h"

/* A page that the walk has reached. */
struct map_step {
	struct block_ptr ptr;
	uint64_t first_block; /* where the page's span begins in the map */
	int level;
	int kind;      /* for the caller's use; a page's children inherit it */
	void *context; /* likewise */
};

/* The caller fills in the fields before the backlog. */
struct map_walk {
	/* Returns whether to visit a page, and may change the step. It must not wait. NULL accepts all. */
	bool (*accept)(struct map_walk *walk, struct map_step *step);
	/* Reads the page, and calls map_walk_descend to go on below it. A failure ends the walk. */
	int (*visit)(struct map_walk *walk, const struct map_step *step, struct err *err);
	size_t width; /* the most visits at once */
	/*
	 * If set, visits begin in the order of the blocks and only leaves are visited side by side, so the
	 * backlog is at most one page's children for each level. Otherwise any pages are visited side by
	 * side, which suits many small maps.
	 */
	bool in_order;

	VEC(struct map_step) backlog; /* a stack of the pages that are still to be visited */
};

/* An empty map adds nothing. */
void map_walk_add(struct map_walk *walk, const struct map_root *root, int kind, void *context);
/* Adds the pages that this page points at. Below a leaf, they are taken to be blobs. */
void map_walk_descend(struct map_walk *walk, const struct map_step *step, const struct page *page);
/* Waits while it visits all that was added, and all that the visits add. It frees the backlog. */
int map_walk_run(struct map_walk *walk, struct err *err);
