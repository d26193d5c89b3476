/*
 * Deletes the tombstones that nothing needs, as docs/names.md describes. A generated name goes soon after its
 * volume is removed, and `gc` finds all others. Every call with an err may wait.
 */
#pragma once

#include "blkd/schema/head_scan.h"
#include "blkd/volume/node.h"

/* Says that this node has written the tombstone. It does not wait. */
void sweep_later(struct node *node, const char *name, const struct head *tombstone, const struct etag *etag);
/* Waits until the names that sweep_later was given have been dealt with. */
int sweep_wait(struct node *node, struct err *err);
/* Sweeps where a scan has met tombstones. */
int sweep_tombstones(struct node *node, const struct tombstones *found, struct err *err);
