/* A cursor over scattered memory. Moving forward is cheap; moving back restarts from the first buffer. */
#pragma once

#include <sys/uio.h>

#include "base/util.h"

struct iov_cursor {
	const struct iovec *iov;
	size_t count;
	size_t index; /* the buffer that was used last */
	size_t start; /* that buffer's offset in the whole */
};

static inline struct iov_cursor iov_cursor_of(const struct iovec *iov, size_t count)
{
	return (struct iov_cursor){ .iov = iov, .count = count };
}

/* Returns the address of len bytes from offset off of the whole, or NULL unless one buffer has them all. */
void *iov_contiguous(struct iov_cursor *cursor, size_t off, size_t len);
/* Copies len bytes, from offset off of the whole, into out. The range must lie within the buffers. */
void iov_gather(struct iov_cursor *from, size_t off, void *out, size_t len);
/*
 * As iov_gather for one block of 4 KiB. Returns the checksum of the copy, as the source may change meanwhile.
 */
uint64_t iov_gather_summed(struct iov_cursor *from, size_t off, void *out);
/* Copies in the other direction. If data is NULL, it writes zeroes. */
void iov_scatter(struct iov_cursor *to, size_t off, const void *data, size_t len);
