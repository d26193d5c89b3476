/* Reports the daemon's memory, part by part. For any thread but the loop's, as it reads /proc. */
#pragma once

#include <jansson.h>

#include "blkd/api/api.h"

/*
 * Completes the node's own figures with the API's part, and with the rest of the heap as "other". Returns the
 * heap's size: the anonymous memory that the kernel counts for the process.
 */
uint64_t memory_measure(uint64_t used_bytes[MEMORY_PARTS]);
/* For `status`. */
json_t *memory_render(const struct memory_plan *plan, const struct node_status *status);
/* For /metrics. */
void memory_put_metrics(struct buf *out, const struct memory_plan *plan, const struct node_status *status);
