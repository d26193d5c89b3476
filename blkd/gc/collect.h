/* Runs of the collector, on a fiber. docs/collection.md explains why they are safe. */
#pragma once

#include "blkd/gc/context.h"
#include "blkd/gc/warnings.h"
#include "blkd/types.h"

/* Garbage that a run could not free, by the reason. */
struct leftovers {
	uint64_t young_bytes;	     /* within the grace */
	uint64_t recent_bytes;	     /* above a watermark */
	char recent_node[NAME_SIZE]; /* one of the nodes that have such packs */
	uint64_t uncompacted_bytes;  /* in packs that there was no room to compact */
};

/* One command, which may take several runs. */
struct collection {
	uint64_t grace_ns;
	bool dry_run;
	struct progress *progress;
	struct warnings *warnings;
	bool is_short_of_room; /* so compaction takes the emptiest packs first, and one at a time */

	uint64_t packs, stored_bytes, live_bytes;	      /* as the first run found them */
	uint64_t deleted_packs, compacted_packs, freed_bytes; /* by all runs */

	/* Of the latest run. */
	bool lacked_room; /* for some copy */
	struct leftovers left;
	VEC(struct ref_name) expired; /* unowned volumes past their time; the caller frees the items */
};

int collect(const struct gc_context *gc, struct collection *collection, struct err *err);
/* For a store that refuses writes. It does not compact. -EAGAIN if a head or a record changed meanwhile. */
int collect_without_writing(const struct gc_context *gc, struct collection *collection, struct err *err);
