/* What a node does for its unsent writes around node_stop. */
#pragma once

#include "blkd/ops/ops.h"

/*
 * Before node_stop, while guests are still served: checkpoints every volume that the interval would. Waits
 * for at most timeout_ns, and less once it is plain that the rest cannot be committed.
 */
int node_checkpoint_last(struct node *node, uint64_t timeout_ns, struct err *err);
/* After node_stop: logs what only the data directory holds. Never waits. */
void node_log_unsent(struct node *node);
