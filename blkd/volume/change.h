/*
 * The changes that writes and commands make to a volume. Each counts the change and lets the committer decide
 * when it goes to the store. All but volume_changed need a log reservation, and none waits.
 */
#pragma once

#include "blkd/volume/committer.h"
#include "blkd/volume/snapshot_change.h"

/* For volume_changed only. */
void volume_first_change(struct volume *volume);

/* Counts a change. */
static inline void volume_changed(struct volume *volume)
{
	if (volume->changes++ == volume->committed)
		volume_first_change(volume);
}

/* Counts a change to the volume's attributes or snapshots, and saves the volume. */
void volume_amend(struct volume *volume);
/* Makes a volume with no data, which the store has not heard of. An unclaimed one is ephemeral. */
struct volume *volume_new_empty(struct node *node, const char *name, struct volume_state state,
				const struct attributes *attrs);
void volume_remove_snapshot(struct volume *volume, const struct snapshot *snapshot);
/* Drops the volume's data at once. Its head becomes a tombstone as soon as the store allows. */
void volume_start_removal(struct volume *volume);
