/* The last step of `rm` for a volume that is not on this node, which expiry shares. */
#pragma once

#include "blkd/schema/heads.h"
#include "blkd/volume/node.h"

/*
 * Waits while it turns the head, as it was read, into a tombstone. Fails with -ESTALE if the head has changed
 * since.
 */
int remove_head(struct node *node, const char *name, struct head *head, struct etag *etag, struct err *err);
