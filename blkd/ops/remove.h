/* The last step of `rm` for a volume that is not on this node, which expiry shares. */
#pragma once

#include "blkd/schema/heads.h"
#include "blkd/volume/node.h"

/*
 * Waits while it turns the head, as it was read, into a tombstone. Fails with -ESTALE if the head has changed
 * since.
 */
int remove_head(struct node *node, const char *name, struct head *head, struct etag *etag, struct err *err);
/* Removes one volume as ops_remove does. Fails with -EBADE unless it has the label, KEY=VALUE, as it goes. */
int remove_if_labelled(struct node *node, const struct ref_name *volume, const char *label, bool force,
		       bool recursive, struct err *err);
