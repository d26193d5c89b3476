/*
 * A frame is the smallest part of a pack that can be fetched and verified alone: up to 16 blocks, or one blob
 * such as a map page. It is compressed if that pays, and sealed (encrypted and authenticated) if there is a
 * key. Any thread may call these functions.
 */
#pragma once

#include "blkd/schema/block_ptr.h"
#include "blkd/schema/keyring.h"
#include "blkd/schema/seal.h"

/* Bounds what decoding allocates, and keeps an encoded frame well within FRAME_BYTES_MAX. */
#define BLOB_BYTES_MAX (8 * MIB)

struct frame {
	bool is_blob;
	uint64_t key_id;
	size_t count;
	struct read_cache_block items[FRAME_BLOCKS_MAX]; /* the checksums are filled in by decoding */
	uint8_t *data; /* after decoding, page-aligned memory that the caller frees */
	size_t len;
	/* A blob may have a note, which follows it in `data`. Readers that know nothing of notes skip it. */
	size_t note_len;
	bool is_borrowed; /* data points into the encoded bytes instead; see frame_borrow */
};

/* Appends the encoded frame to out. If there is a key, the salt must never have been used with it. */
void frame_encode(struct buf *out, const struct frame *frame, const struct key *key,
		  const uint8_t salt[SEAL_SALT_BYTES]);
/* Fails with -EBADMSG for damage, -ENOKEY if the keyring lacks the key, or -EPROTO for a newer format. */
int frame_decode(const uint8_t *bytes, size_t len, const struct keyring *keyring, struct frame *out,
		 struct err *err);
/* Reads only the header of the first frame in the bytes, and reduces *len to that frame's length. */
int frame_peek(const uint8_t *bytes, size_t *len, struct frame *out, bool *is_compressed, struct err *err);
/*
 * As frame_decode, but a frame that is neither compressed nor sealed is not copied. Its data then points into
 * bytes, and is_borrowed is set.
 */
int frame_borrow(uint8_t *bytes, size_t len, const struct keyring *keyring, struct frame *out,
		 struct err *err);
/* The index of the item with this address, or -1. */
int frame_find(const struct frame *frame, struct block_addr addr);
