/* Finds the node's volumes by what they were forked from, so that a commit need not look at all of them. */
#pragma once

#include "blkd/volume/volume.h"

/* Indexes the volume under the parent that its attributes name now. */
void forks_enter(struct volume *volume);
void forks_leave(struct volume *volume);
/* The volumes that came from this volume or snapshot, linked by `sibling`. */
const struct list *forks_of(const struct node *node, struct id parent_id);
