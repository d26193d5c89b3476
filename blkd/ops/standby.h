/* Decides what becomes of standby attachments; docs/migration.md has the protocol. */
#pragma once

#include "blkd/io/attachment.h"

/* Starts the fiber that watches over an attachment which has just gone on standby, or was restored so. */
void standby_watch(struct node *node, const struct attachment *attachment);
/*
 * If the disk has an outgoing attachment, and this node can no longer take its volume back, closes that
 * attachment. It waits for the store, and ignores a failure.
 */
void standby_close_if_claimed(struct node *node, const struct ref_name *name);
