/*
 * The sparse stream, in which images cross the API (docs/api.md): a magic string, then frames. Each frame has
 * an offset and a length, both 64-bit little-endian, followed by that many bytes. The last frame has no
 * bytes, and its offset is the image's size. A sender that fails ends the stream with a frame at offset
 * SPARSE_FAILURE, which holds its error message.
 */
#pragma once

#include "base/err.h"
#include "base/wire.h"

#define SPARSE_MAGIC "BLKDSPARSEv1\r\n\x1a\n"
#define SPARSE_FAILURE UINT64_MAX
enum {
	SPARSE_HEADER_BYTES = 16 /* the size of the magic, and of each frame's header */
};

void sparse_put_magic(struct buf *out);
void sparse_put_frame(struct buf *out, uint64_t offset_bytes, uint64_t len_bytes);

/* Set the first two members and zero the rest. */
struct sparse_decoder {
	/* Is given the image's data in pieces of any length, at rising offsets. */
	int (*on_data)(void *arg, uint64_t offset_bytes, const void *data, size_t len, struct err *err);
	void *arg;

	uint8_t header[SPARSE_HEADER_BYTES];
	size_t header_len;
	bool began, failing, ended;
	uint64_t offset_bytes; /* once ended, the image's size */
	uint64_t left_bytes;
	char message[sizeof(((struct err *)NULL)->text)];
	size_t message_len;
};

int sparse_feed(struct sparse_decoder *decoder, const void *data, size_t len, struct err *err);
/* Call at the end of the input. Gives the image's size, or fails if the last frame has not come. */
int sparse_finish(const struct sparse_decoder *decoder, uint64_t *size_bytes, struct err *err);
