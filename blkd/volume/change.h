#pragma once

#include "blkd/volume/committer.h"
#include "blkd/volume/snapshot_change.h"

void volume_first_change(struct volume *volume);

static inline void volume_changed(struct volume *volume)
{
	if (volume->changes++ == volume->committed)
		volume_first_change(volume);
}

/* Counts a change other than a write, and notes the volume. */
void volume_amend(struct volume *volume);
/* A volume that the store has not heard of, with no data. The log must have room for notes. */
struct volume *volume_new_empty(struct node *node, const char *name, struct volume_state state,
				const struct attributes *attrs);
/* The log must have room for notes. */
void volume_remove_snapshot(struct volume *volume, const struct snapshot *snapshot);
/* Drops its data at once, and its head as soon as the store allows. The log must have room for notes. */
void volume_start_removal(struct volume *volume);
