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

/* Copies len bytes, from offset off of the whole, into out. The range must lie within the buffers. */
void iov_gather(struct iov_cursor *from, size_t off, void *out, size_t len);
/* Copies in the other direction. If data is NULL, it writes zeroes. */
void iov_scatter(struct iov_cursor *to, size_t off, const void *data, size_t len);
