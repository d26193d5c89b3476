/*
 * The collector, which frees the space in the store that no map uses. docs/collection.md explains why it is
 * safe beside running nodes. A run takes place on a fiber, and waits for the store throughout.
 */
#pragma once

#include "blkd/gc/context.h"
#include "blkd/gc/warnings.h"
#include "blkd/types.h"

/* Garbage that a run could not free, by the reason. */
struct leftovers {
	uint64_t young_bytes;	     /* in packs that are younger than the grace period */
	uint64_t recent_bytes;	     /* in packs that their node's watermark spares */
	char recent_node[NAME_SIZE]; /* one of the nodes that have such packs */
	uint64_t uncompacted_bytes;  /* in packs that there was no room to compact */
};

/* The options and the results of one `gc` command, which may take several runs. */
struct collection {
	uint64_t grace_ns;
	bool dry_run;
	struct progress *progress;
	struct warnings *warnings;
	bool is_short_of_room; /* compaction then takes the emptiest packs first, one at a time */

	uint64_t packs, stored_bytes, live_bytes;	      /* as the first run found them */
	uint64_t deleted_packs, compacted_packs, freed_bytes; /* by all runs */

	/* The rest describes only the latest run. */
	bool lacked_room; /* the store had no room for one of compaction's copies */
	struct leftovers left;
	VEC(struct ref_name) expired; /* unowned volumes that have expired; the caller frees the items */
};

/* Makes one run. Fails with -ESTALE if another collector has taken over. */
int collect(const struct gc_context *gc, struct collection *collection, struct err *err);
/*
 * Makes a run of reads and deletes alone, for a store that refuses writes. It does not compact. Fails with
 * -EAGAIN if a head or a node's record changed while it read them.
 */
int collect_without_writing(const struct gc_context *gc, struct collection *collection, struct err *err);
