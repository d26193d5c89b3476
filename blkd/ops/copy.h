/*
 * `copy`: replicas of volumes and sandbox snapshots in another store. ops.h says how commands run and fail.
 */
#pragma once

#include "blkd/copy/copier.h"
#include "blkd/ops/ops.h"

struct copy_options {
	struct list *destinations; /* one list for all of the node's copies, which starts empty */
	struct store_config store;
	const struct ref_name *refs; /* a snapshot stands for its whole volume */
	size_t ref_count;	     /* 0 for every volume in the store */
	uint64_t key_id;	     /* 0 leaves all data under the key that it has, or plain */
	uint64_t follow_ns;	     /* if not 0, copy again this long after each pass, until the deadline */
	uint64_t memory_bytes;
};

/*
 * Copies each volume as the store has it, after a checkpoint of those REFs that this node holds. A volume
 * that cannot be copied does not keep the others back, and the error is that of the first.
 */
int ops_copy(struct node *node, const struct copy_options *options, struct copy_report *out,
	     struct progress *progress, struct err *err);
