/* Finds the volumes that deduplication takes blocks from, and protects them as the source of a fork is. */
#pragma once

#include "blkd/volume/node.h"

/* Sets deduplication up. Call it once the node's layers are. */
void donors_init(struct node *node);
/*
 * The lineage within which the named volume shares blocks, given that of its id. Each tenant has its own part
 * of a lineage, so that forks of one template cannot test for each other's data. 0 stays 0.
 */
uint64_t sharing_lineage(const struct node *node, const char *name, uint64_t lineage);
