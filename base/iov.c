/* Copies to and from scattered memory, one contiguous run at a time. */
#include "base/iov.h"

#include <string.h>

#include "base/check.h"
#include "base/checksum.h"

/* Returns the address of byte off, and reduces *len to what is contiguous from there. */
static uint8_t *seek(struct iov_cursor *cursor, size_t off, size_t *len)
{
	if (off < cursor->start)
		cursor->index = cursor->start = 0;
	for (;; cursor->start += cursor->iov[cursor->index++].iov_len) {
		ASSERT(cursor->index < cursor->count);
		if (off - cursor->start < cursor->iov[cursor->index].iov_len)
			break;
	}
	*len = MIN(*len, cursor->iov[cursor->index].iov_len - (off - cursor->start));
	return (uint8_t *)cursor->iov[cursor->index].iov_base + (off - cursor->start);
}

void *iov_contiguous(struct iov_cursor *cursor, size_t off, size_t len)
{
	size_t found_len = len;
	void *found = seek(cursor, off, &found_len);

	return found_len == len ? found : NULL;
}

void iov_gather(struct iov_cursor *from, size_t off, void *out, size_t len)
{
	for (size_t done = 0, step; done < len; done += step) {
		const uint8_t *source;

		step = len - done;
		source = seek(from, off + done, &step);
		memcpy((uint8_t *)out + done, source, step);
	}
}

uint64_t iov_gather_summed(struct iov_cursor *from, size_t off, void *out)
{
	const uint8_t *source = iov_contiguous(from, off, CHECKSUM_COPY_BYTES);

	if (source)
		return checksum_copy(out, source, NULL, NULL);
	iov_gather(from, off, out, CHECKSUM_COPY_BYTES);
	return checksum(out, CHECKSUM_COPY_BYTES);
}

void iov_scatter(struct iov_cursor *to, size_t off, const void *data, size_t len)
{
	for (size_t done = 0, step; done < len; done += step) {
		uint8_t *target;

		step = len - done;
		target = seek(to, off + done, &step);
		if (data)
			memcpy(target, (const uint8_t *)data + done, step);
		else
			memset(target, 0, step);
	}
}
