/* Reports the daemon's memory, part by part. It reads /proc, so do not call it on the owner thread. */
#pragma once

#include <jansson.h>

#include "blkd/api/api.h"

/*
 * Takes the parts that ops_memory has filled in, and adds the API's part and, as "other", the rest of the
 * heap. Returns the size of the heap, which is the anonymous memory that the kernel counts for the process.
 */
uint64_t memory_measure(uint64_t used_bytes[MEMORY_PARTS]);
/* The "memory" member of the node's status. */
json_t *memory_render(const struct memory_plan *plan, const struct node_status *status);
/* Appends the same figures in the format of /metrics. */
void memory_put_metrics(struct buf *out, const struct memory_plan *plan, const struct node_status *status);
