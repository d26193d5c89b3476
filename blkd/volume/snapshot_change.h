/*
 * A snapshot that was taken or removed on this node is a pending change until a commit enters it in the
 * volume's snapshot index. Each change has a catalogue record, so adding or dropping one needs a log
 * reservation.
 */
#pragma once

#include "blkd/volume/volume.h"

struct snapshot_change {
	struct link link; /* in the volume's list, oldest first */
	struct table_link by_name;
	uint64_t key; /* of its catalogue record */
	struct volume *volume;
	struct layer *layer; /* the snapshot's data; NULL if the change is a removal */
	bool offered;	     /* a commit may have carried it, so only a later change can undo it */
	/* A restart forgets these two. */
	bool gets_hot_set; /* the snapshot is new, and gets the set that its commit saves for the volume */
	bool is_revision;  /* the snapshot is durable already, and only its hot set changes */
	struct snapshot snapshot;
};

/* Takes over the caller's reference to the layer. */
struct snapshot_change *snapshot_change_add(struct volume *volume, const struct snapshot *snapshot,
					    struct layer *layer);
/* The latest change to the snapshot of this name, or NULL. */
struct snapshot_change *snapshot_change_find(const struct volume *volume, const char *name);
void snapshot_change_drop(struct snapshot_change *change);
/* Frees all changes of a volume that has lost its active layer. It needs no log reservation. */
void snapshot_changes_forget(struct volume *volume);
/* Includes the pending changes. Just after a restart, it may count a committed change twice. */
uint64_t volume_snapshot_count(const struct volume *volume);
/* Makes a change from its catalogue record. Returns NULL if the volume or the layer cannot have it. */
struct snapshot_change *snapshot_change_restore(const struct saved *record, struct volume *volume,
						struct layer *layer);
