/* Keeps the node's list of peers up to date: those that --peer names, and those in the store or in DNS. */
#pragma once

#include "blkd/daemon/config.h"
#include "blkd/volume/node.h"

/* Call it on the owner thread. It does nothing if there is no --peer. */
void discovery_start(const struct config *config, struct node *node);
