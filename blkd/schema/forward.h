/*
 * Forwarding objects. When compaction moves a pack's live blocks, it leaves one under the old pack's id that
 * says where each frame went, so no map has to change. The calls that take a bucket may wait.
 */
#pragma once

#include "blkd/schema/block_ptr.h"
#include "blkd/schema/object.h"

struct forward_entry {
	uint32_t offset; /* in the original pack */
	/* The frame that now has the live blocks. Of its address, only the pack counts. */
	struct block_ptr to;
};

/* The owner frees entries.items. */
struct forward {
	VEC(struct forward_entry) entries; /* sorted by offset */
	struct etag etag;
};

/* Decodes the entries, which follow the nonce. */
void forward_decode(struct reader *in, struct forward *out);
/* Decodes the bytes of the object with this key. It leaves out->etag alone, and does not wait. */
int forward_open(const struct buf *bytes, const char *key, struct forward *out, struct err *err);
/* -ENOENT if the pack has no forwarding object. */
int forward_get(struct bucket *bucket, struct pack_id pack, struct forward *out, struct err *err);
/* Replaces the version in forward->etag, as object_swap does. */
int forward_swap(struct bucket *bucket, struct pack_id pack, struct forward *forward, struct err *err);
/* The entry for the frame at this offset of the original pack, or NULL. */
struct forward_entry *forward_find(const struct forward *forward, uint32_t offset);
