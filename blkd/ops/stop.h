/* What a stopping node does about the writes that the store does not have yet. */
#pragma once

#include "blkd/ops/ops.h"

/*
 * Checkpoints every volume that the checkpoint interval would. Call it before node_stop, while guests are
 * still served. It waits for timeout_ns at most, and gives up sooner if the store keeps failing.
 */
int node_checkpoint_last(struct node *node, uint64_t timeout_ns, struct err *err);
/* Logs which changes are only in the data directory. Call it after node_stop. Never waits. */
void node_log_unsent(struct node *node);
