/* The state of deduplication in each layer, and that of the whole node. dedup.h has the logic. */
#pragma once

#include "blkd/layer/overlap.h"

struct layer;
struct layers;

/* What a frozen layer may share blocks with when it is published. */
struct layer_sharing {
	uint64_t lineage;	/* 0 if it neither takes blocks nor gives any */
	char volume[NAME_SIZE]; /* that wrote it; empty for an import */
	/* Layers that it may take blocks from even if no hint names them. It has a reference to each. */
	VEC(struct layer *) donors;
	bool is_memory;		/* it may have copies of whatever the donors have in the read cache */
	uint64_t shared_blocks; /* what publishing it did not upload, until a volume has counted them */
};

/* What deduplication needs from the folder of volumes, which it may not include. */
struct donor_source {
	/*
	 * Yields the volume's latest published layer with a reference, protected from the collector as the
	 * source of a fork is. Returns -ENOENT if no such volume of that lineage can be opened. May wait.
	 */
	int (*open)(struct layers *layers, const char *volume, uint64_t lineage, struct layer **out);
	/* Whether the node is sure that nothing of this published layer is collected. It never waits. */
	bool (*is_whole)(struct layers *layers, const struct layer *layer);
	/* Waits until the node's record has a GC root for every layer that needs one. */
	int (*write_gc_roots)(struct layers *layers, struct err *err);
};

struct node_sharing {
	const struct donor_source *source;
	struct hints hints;
	struct overlaps overlaps;
	uint64_t zero_sum;  /* of a block of zeroes */
	unsigned comparing; /* fibers that hold buffers for compare.c */
	struct waitq compared;
};
