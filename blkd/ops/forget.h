/* Deletes the records of retired nodes. docs/names.md says when. */
#pragma once

#include "blkd/volume/node.h"

/* Call it after a run of the collector. It waits for the store. */
int forget_retired_nodes(struct node *node, uint64_t grace_ns, struct err *err);
