#pragma once

#include "blkd/volume/node.h"

/*
 * Rebuilds the node's layers, volumes and attachments from the log's notes, between cache_open and
 * cache_start. *known is false if the log has no note of the node itself.
 */
int node_restore(struct node *node, bool *known, struct err *err);
