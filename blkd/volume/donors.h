/* Finds the volumes that deduplication takes blocks from, and protects them as the source of a fork is. */
#pragma once

#include "blkd/volume/node.h"

/* Sets deduplication up. Call it once the node's layers are. */
void donors_init(struct node *node);
