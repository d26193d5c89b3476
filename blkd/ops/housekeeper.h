/* The work that a node does by the clock. */
#pragma once

#include "blkd/volume/node.h"

/* Starts the fibers that take automatic snapshots, remove expired volumes, review cache pins and run gc. */
void housekeeper_start(struct node *node);
