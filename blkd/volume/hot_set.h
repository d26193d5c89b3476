/*
 * Saves a volume's hot set as part of a commit, and hands it on to the volume's forks. blkd/hot has the rest.
 */
#pragma once

#include "blkd/volume/volume.h"

/* The most blocks that a hot set may list. */
uint64_t hot_set_blocks_max(const struct node *node);

/* What one commit does about the hot set. */
struct hot_update {
	struct map_root before, after;
	size_t runs; /* how many of the trace's runs `after` includes */
};

/* Merges the trace into the hot set, if the volume is detached or the commit has snapshots. May wait. */
int hot_set_prepare(struct hot_update *hot_update, struct volume *volume, struct layer *root,
		    bool has_snapshots, struct err *err);
/* After the commit: the forks made here meanwhile, of the volume or those snapshots, get the new set too. */
void hot_set_committed(const struct hot_update *hot_update, struct volume *volume,
		       const struct snapshot *snapshots, size_t count);
/* Gives the new set to those of the parent's forks on this node that still have the old one. */
void hot_set_pass_to_forks(const struct hot_update *hot_update, const struct node *node, struct id parent_id);
