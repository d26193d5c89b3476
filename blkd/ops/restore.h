/* Rebuilds a node's layers, volumes, attachments and templates from its catalogue. It needs no store. */
#pragma once

#include "blkd/catalogue/recover.h"
#include "blkd/volume/node.h"

/* Between cache_open and cache_start. `refused` collects the keys for catalogue_erase_refused. */
int node_restore(struct node *node, struct buf *refused, struct err *err);
