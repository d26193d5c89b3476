/*
 * A frame is the unit of a pack that can be fetched and verified alone: up to 16 blocks, or one blob
 * such as a map page. It is compressed if that pays, and sealed if there is a key. For any thread.
 */
#pragma once

#include "blkd/schema/block_ptr.h"
#include "blkd/schema/keyring.h"
#include "blkd/schema/seal.h"

#define BLOB_BYTES_MAX (8 * MIB)

struct frame {
	bool is_blob;
	uint64_t key_id;
	size_t count;
	struct read_cache_block items[FRAME_BLOCKS_MAX]; /* the checksums are filled in by decoding */
	uint8_t *data; /* once decoded it is page-aligned, and the caller's to free */
	size_t len;
	bool is_borrowed; /* data is neither of those, but lies within the encoded bytes */
};

/* Appends it. The salt must never have been used with this key; both are ignored without one. */
void frame_encode(struct buf *out, const struct frame *frame, const struct key *key,
		  const uint8_t salt[SEAL_SALT_BYTES]);
/* Returns -EBADMSG, -ENOKEY or -EPROTO unless every byte is as it was written. */
int frame_decode(const uint8_t *bytes, size_t len, const struct keyring *keyring, struct frame *out,
		 struct err *err);
/* Reads only the header of the frame that the bytes begin with, and cuts *len down to that frame. */
int frame_peek(const uint8_t *bytes, size_t *len, struct frame *out, bool *is_compressed, struct err *err);
/* Likewise, but it borrows what was stored raw and in the clear, which spares a copy. */
int frame_borrow(uint8_t *bytes, size_t len, const struct keyring *keyring, struct frame *out,
		 struct err *err);
/* The item's index, or -1. */
int frame_find(const struct frame *frame, struct block_addr addr);
