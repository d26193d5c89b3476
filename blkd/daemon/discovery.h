/* Gives the node its list of peers, from --peer. */
#pragma once

#include "blkd/daemon/config.h"
#include "blkd/volume/node.h"

/* Call it on the owner thread. It does nothing if there is no --peer. */
void discovery_start(const struct config *config, struct node *node);
