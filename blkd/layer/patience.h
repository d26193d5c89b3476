/*
 * Deduplication is optional, so a build gives each step of it only a short time. After the first step that
 * runs out or fails, the build uploads whatever it has not yet matched and compared.
 */
#pragma once

#include "blkd/layer/overlap.h"

/* Enough for a few round trips to a distant store, and for a sync of the log. */
#define PATIENCE_NS (3 * NS_PER_S)

struct patience {
	struct deadline deadline;      /* the fibers that deduplicate run under this one */
	const struct deadline *outer;  /* the build's own; or NULL */
	struct announcement *progress; /* is told of each step; or NULL */
};

/* Begins a step. Returns false if the build should give up. */
static inline bool patience_renew(struct patience *patience)
{
	const struct deadline *outer = patience->outer;
	uint64_t now_ns = loop_now_ns(fiber_loop());

	patience->deadline.cancelled |=
		outer && (outer->cancelled || (outer->at_ns && outer->at_ns <= now_ns));
	patience->deadline.at_ns = now_ns + PATIENCE_NS;
	overlap_note_progress(patience->progress);
	return !patience->deadline.cancelled;
}

/* Ends a step with this result, which it returns. A donor that is gone is no reason to give up. */
static inline int patience_note(struct patience *patience, int rc)
{
	patience->deadline.cancelled |= rc < 0 && rc != -ENOENT;
	return rc;
}
