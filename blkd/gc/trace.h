/*
 * Follows maps from their roots, and marks in an inventory all that they reach. It goes by the summaries in
 * RocksDB, and fetches only the pages that have none. It leaves the page cache and the read cache alone, and
 * does its computing on a worker. One fiber at a time uses a tracer.
 */
#pragma once

#include "blkd/gc/inventory.h"
#include "blkd/gc/summary_cache.h"
#include "blkd/gc/visited.h"

/* A page that has yet to be followed. */
struct trace_step {
	struct target page;
	const void *origin; /* the caller's tag for the root that led to it */
};

/* The caller sets the fields before the gap, and zeroes the rest. */
struct tracer {
	const struct gc_context *gc;
	struct inventory *inventory;
	struct spacing *spacing;
	/*
	 * Called when a page cannot be read. err says why, with -ENOENT if the page is certainly missing.
	 * Returns 0 to pass over the page, or the error with which tracing fails.
	 */
	int (*page_failed)(struct tracer *tracer, const void *origin, struct err *err);
	/* Called on a worker, while may_be_missing is set, if a map leads to a pack that the store lacks. */
	void (*pack_absent)(struct tracer *tracer, const void *origin, struct pack_id id);
	/* Called often. It may wait. */
	void (*on_progress)(struct tracer *tracer);
	/* Set once all that heads reach is marked. What is found after that may have been collected. */
	bool may_be_missing;

	bool is_complete;		/* every root has been followed, so whatever is unmarked is garbage */
	VEC(struct trace_step) backlog; /* a stack */
	struct visited visited;
	struct summary_cache summaries;
};

/* An empty map adds nothing. The origin must last until tracer_follow has returned. */
void tracer_add(struct tracer *tracer, const struct map_root *root, enum map_kind kind, const void *origin);
/* Waits while it follows the roots added so far. After a failure, the marks are of no use. */
int tracer_follow(struct tracer *tracer, struct err *err);
/* Call this once every root has been followed. */
void tracer_end(struct tracer *tracer);
void tracer_free(struct tracer *tracer);
