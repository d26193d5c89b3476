/* A volume's side of blkd/hot: when it learns a hot set, saves it and hands it on. */
#pragma once

#include "blkd/volume/attachment.h"

/* The most that a hot set may list. */
uint64_t heat_blocks_max(const struct node *node);
/* Starts the prefetch, and for a volume the trace. */
void heat_attached(struct attachment *attachment, const struct map_root *hot);

/* Reads far into a sequential run are left out: fetching ahead serves them as well. */
static inline void heat_note_read(struct attachment *attachment, uint64_t offset, uint64_t len)
{
	if (attachment->volume && trace_is_open(&attachment->volume->trace) &&
	    attachment->run_bytes < 8 * MIB)
		trace_add(&attachment->volume->trace, offset, len, loop_now_ns(attachment->node->loop));
}

/* What one commit does about the hot set. */
struct heat {
	struct map_root before, after;
	size_t runs; /* of the trace */
};

/* Waits. Folds the trace in, if this commit ends an attachment or makes snapshots durable. */
int heat_prepare(struct heat *heat, struct volume *volume, struct layer *root, bool has_snapshots,
		 struct err *err);
/* Forks that were made here in the meantime, of the volume or of those snapshots, get the new set too. */
void heat_committed(const struct heat *heat, struct volume *volume, const struct snapshot *snapshots,
		    size_t count);
