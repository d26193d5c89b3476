/* The commands that work on a node's read cache. ops.h says how commands run and fail. */
#pragma once

#include "blkd/ops/ops.h"
#include "blkd/pack/peer_wire.h"

struct warm_options {
	bool hot, pin;
	uint64_t bandwidth_bytes; /* per second; 0 for no cap */
};

struct warm_report {
	uint64_t bytes, fetched_bytes;
};

/*
 * Brings a REF into the read cache. If it cannot fit, this fails with -ENOSPC before the blocks are fetched.
 */
int ops_warm(struct node *node, const struct ref_name *ref, const struct warm_options *options,
	     struct warm_report *out, struct progress *progress, struct err *err);
/*
 * Ends the REF's cache pin, even if the REF is gone, and drops those of its blocks that no other pin needs.
 */
int ops_evict(struct node *node, const struct ref_name *ref, uint64_t *evicted_bytes, struct err *err);

/* Answers a peer's question. */
int ops_share(struct node *node, const struct peer_question *question, struct buf *answer, struct err *err);

struct residency {
	uint64_t bytes, cached_bytes, hot_bytes, hot_cached_bytes;
	bool estimated; /* bytes and cached_bytes come from a sample of a large map */

	/* These describe the REF in this node's store, so that the answers of several stores can be compared.
	 */
	struct id volume_id;
	uint64_t as_of_unix_ns; /* when the snapshot was taken, or the volume last committed */
	uint64_t series_epoch;	/* 0 unless the REF is a whole series that has been claimed */
	bool is_replica;
	bool is_in_use; /* the REF may have changed since as_of_unix_ns */

	/* These describe the ownership of the REF's volume. */
	uint64_t epoch;
	char owner[NAME_SIZE];
	bool is_owned_here;

	/* These describe the whole node. */
	bool is_store_down;
	char node[NAME_SIZE];
	uint64_t cache_bytes, free_cache_bytes, pinned_bytes, attachments;
	bool is_cordoned;
	char commit_problem[sizeof(
		((struct err *)0)->text)]; /* Why new volumes should go to another node; or empty. */
};

int ops_residency(struct node *node, const struct ref_name *ref, struct residency *out, struct err *err);
