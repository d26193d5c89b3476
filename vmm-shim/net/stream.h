/*
 * Ethernet frames on passt's stream socket, where each follows its length as a big-endian u32. The socket
 * does not block, and only read and write are called on it.
 */
#pragma once

#include "base/util.h"

enum {
	STREAM_PREFIX_BYTES = 4,
	STREAM_FRAME_BYTES_MAX = 65535, /* a longer frame makes some versions of passt hang up */
};

/* One frame on its way in or out. A zeroed one is empty. */
struct stream_buffer {
	size_t done_bytes, total_bytes; /* these include the prefix */
	uint8_t bytes[STREAM_PREFIX_BYTES + STREAM_FRAME_BYTES_MAX];
};

static inline uint8_t *stream_frame(struct stream_buffer *buffer)
{
	return buffer->bytes + STREAM_PREFIX_BYTES;
}

/*
 * Returns the length of the next frame, which is at stream_frame until the next call. Returns -EAGAIN if it
 * has not all come yet, and another negative errno if passt has gone.
 */
int stream_read_frame(struct stream_buffer *in, int fd);
/* Makes the `len` bytes at stream_frame the frame to write. The previous one must have been flushed. */
void stream_queue_frame(struct stream_buffer *out, size_t len);
/* Returns false if part of the frame must wait for room in the socket. If passt has gone, it is dropped. */
bool stream_flush_frame(struct stream_buffer *out, int fd);
