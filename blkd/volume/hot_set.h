/* A volume's side of blkd/hot: when it learns a hot set, saves it and hands it on. */
#pragma once

#include "blkd/volume/volume.h"

/* The most that a hot set may list. */
uint64_t hot_set_blocks_max(const struct node *node);

/* What one commit does about the hot set. */
struct hot_update {
	struct map_root before, after;
	size_t runs; /* of the trace */
};

/* Waits. Folds the trace in, if this commit ends an attachment or makes snapshots durable. */
int hot_set_prepare(struct hot_update *hot_update, struct volume *volume, struct layer *root,
		    bool has_snapshots, struct err *err);
/* Forks that were made here in the meantime, of the volume or of those snapshots, get the new set too. */
void hot_set_committed(const struct hot_update *hot_update, struct volume *volume,
		       const struct snapshot *snapshots, size_t count);
