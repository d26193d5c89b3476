#pragma once

#include "blkd/volume/node.h"

/*
 * Rebuilds the node's layers, volumes and attachments from the log's notes, between cache_open and
 * cache_start. It collects the keys of the volumes, attachments and templates that it cannot use.
 */
int node_restore(struct node *node, struct buf *refused_keys, struct err *err);
/* After cache_start. A later start might accept such a note, in place of a newer one with the same name. */
void node_erase_refused(struct node *node, const struct buf *refused_keys);
