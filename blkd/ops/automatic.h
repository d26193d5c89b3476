/* Automatic snapshots, and their retention. */
#pragma once

#include "blkd/volume/volume.h"

/* Waits. Takes one, and removes the oldest beyond the volume's snapshot_keep. */
int automatic_take(struct volume *volume, struct err *err);
/* In snapshot.c: like ops_snapshot, but marks the snapshot as one that retention may remove. */
int snapshot_automatically(struct node *node, const struct ref_name *ref, struct err *err);
