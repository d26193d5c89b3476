/*
 * The collector, which frees the space in the store that no map uses. docs/collection.md explains why it is
 * safe beside running nodes. It takes place on a fiber, in the background, and waits throughout.
 */
#pragma once

#include "blkd/gc/context.h"
#include "blkd/gc/warnings.h"
#include "blkd/schema/head_scan.h"
#include "blkd/types.h"

/* Garbage that a run could not free, by the reason. */
struct leftovers {
	uint64_t young_bytes;	     /* in packs that are younger than the grace period */
	uint64_t recent_bytes;	     /* in packs that their node's watermark spares */
	char recent_node[NAME_SIZE]; /* one of the nodes that have such packs */
	uint64_t uncompacted_bytes;  /* in packs that there was no room to compact */
};

/* The options and the results of one `gc` command, which may collect several times. */
struct collection {
	uint64_t grace_ns;
	bool dry_run;
	struct progress *progress;
	struct warnings *warnings;
	struct tombstones tombstones; /* the caller sets its time */
	bool is_short_of_room;	      /* compaction then takes the emptiest packs first, one at a time */

	uint64_t packs, stored_bytes, live_bytes;	      /* as the first whole collection found them */
	bool is_counted;				      /* that collection has ended */
	uint64_t deleted_packs, compacted_packs, freed_bytes; /* by all of them */

	/* The rest describes only the latest one. */
	bool lacked_room; /* the store had no room for one of compaction's copies */
	struct leftovers left;
	VEC(struct ref_name) expired; /* unowned volumes that have expired; the caller frees the items */
	uint64_t unlisted_expired;    /* how many more there were than memory to list them */
};

/*
 * Collects the whole store, in one run for each slice that fits in memory. Fails with -ESTALE if another
 * collector has taken over.
 */
int collect(const struct gc_context *gc, struct collection *collection, struct err *err);
/*
 * Does the same with reads and deletes alone, for a store that refuses writes. It does not compact. Fails
 * with -EAGAIN if a head or a node's record changed while it read them.
 */
int collect_without_writing(const struct gc_context *gc, struct collection *collection, struct err *err);
