#pragma once

#include "blkd/volume/node.h"

/*
 * Rebuilds the node's layers, volumes and attachments from the log's notes, between cache_open and
 * cache_start.
 */
int node_restore(struct node *node, struct err *err);
