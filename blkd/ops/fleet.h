/* The commands about a node's read cache. They run and fail as ops.h says. */
#pragma once

#include "blkd/ops/ops.h"
#include "blkd/pack/peer_wire.h"

struct warm_options {
	bool hot, pin;
	uint64_t bandwidth_bytes; /* a second; 0 for no cap */
};

struct warm_report {
	uint64_t bytes, fetched_bytes;
};

/* -ENOSPC, before any block is fetched, if it cannot fit. */
int ops_warm(struct node *node, const struct ref_name *ref, const struct warm_options *options,
	     struct warm_report *out, struct progress *progress, struct err *err);
/* Blocks that another pin needs stay. It ends the pin even if the REF is gone. */
int ops_evict(struct node *node, const struct ref_name *ref, uint64_t *evicted_bytes, struct err *err);

/* Answers a peer. */
int ops_share(struct node *node, const struct peer_question *question, struct buf *answer, struct err *err);

struct residency {
	uint64_t bytes, cached_bytes, hot_bytes, hot_cached_bytes;
	bool estimated; /* the first two, from a sample of a large map */

	/* Of the whole node. */
	char node[NAME_SIZE];
	uint64_t cache_bytes, free_cache_bytes, pinned_bytes, attachments;
	char commit_problem[sizeof(
		((struct err *)0)->text)]; /* why new volumes should go elsewhere; or empty */
};

int ops_residency(struct node *node, const struct ref_name *ref, struct residency *out, struct err *err);
