/* Automatic snapshots, and their retention. */
#pragma once

#include "blkd/volume/volume.h"

/* Takes an automatic snapshot, and removes the oldest ones beyond the volume's snapshot_keep. May wait. */
int automatic_take(struct volume *volume, struct err *err);
/* In snapshot.c: like ops_snapshot, but marks the snapshot as one that retention may remove. */
int snapshot_automatically(struct node *node, const struct ref_name *ref, struct err *err);
