/* A forwarding object: where the frames of a compacted pack went. The calls that take a bucket wait. */
#pragma once

#include "blkd/schema/block_ptr.h"
#include "blkd/schema/object.h"

struct forward_entry {
	uint32_t offset;     /* in the original pack */
	struct block_ptr to; /* the frame that has its live blocks; of the address, only the pack counts */
};

/* Release it with free(entries.items). */
struct forward {
	VEC(struct forward_entry) entries; /* by offset */
	struct etag etag;
};

void forward_decode(struct reader *in, struct forward *out);
int forward_get(struct bucket *bucket, struct pack_id pack, struct forward *out, struct err *err);
int forward_swap(struct bucket *bucket, struct pack_id pack, struct forward *forward, struct err *err);
struct forward_entry *forward_find(const struct forward *forward, uint32_t offset);
