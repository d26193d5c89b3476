#pragma once

#include "blkd/volume/node.h"

struct collection {
	uint64_t grace_ns;
	bool dry_run;
	struct progress *progress;

	uint64_t packs, stored_bytes, live_bytes;
	uint64_t deleted_packs, compacted_packs, freed_bytes;
	VEC(struct ref_name)
	expired; /* volumes past their time that nobody owns; the caller frees the items */
};

/* One run of the collector, on a fiber. docs/collection.md explains why it is safe. */
int collect(struct node *node, struct collection *collection, struct err *err);
