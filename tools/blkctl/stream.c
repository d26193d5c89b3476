/* Peeking at a stream, and the two simple kinds of stream. */
#include "tools/blkctl/stream.h"

#include <string.h>
#include <unistd.h>

#include "base/check.h"
#include "base/units.h"
#include "tools/blkctl/tool.h"

/* The daemon's limit. It never sees the zeroes of an endless stream, so blkctl has to stop that. */
#define DISK_BYTES_MAX (64 * TIB)
/* Besides twice the disk's size, for headers, tables, snapshots and files that a later layer removes. */
#define OVERHEAD_BYTES (256 * MIB)

int stream_peek(struct stream *stream, struct err *err)
{
	ssize_t len;

	ASSERT(stream->head_len == 0);
	len = stream_read(stream, stream->head, sizeof(stream->head), err);
	if (len < 0)
		return (int)len;
	stream->head_len = (size_t)len;
	return 0;
}

ssize_t stream_read(void *arg, void *out, size_t len, struct err *err)
{
	struct stream *stream = arg;
	size_t done = MIN(len, stream->head_len - stream->head_used);

	memmove(out, stream->head + stream->head_used, done);
	stream->head_used += done;
	while (done < len && !stream->ended) {
		ssize_t got = stream->next(stream, (uint8_t *)out + done, len - done, err);

		if (got < 0)
			return got;
		stream->ended = got == 0;
		done += (size_t)got;
	}
	return (ssize_t)done;
}

int file_range_read(struct file_range range, uint64_t offset_bytes, void *out, size_t len, struct err *err)
{
	for (size_t done = 0; done < len;) {
		ssize_t got = range_fits(offset_bytes, len, range.len_bytes)
				      ? pread(range.fd, (uint8_t *)out + done, len - done,
					      (off_t)(range.offset_bytes + offset_bytes + done))
				      : 0;

		if (got < 0)
			return err_sys(err, "reading it failed");
		if (got == 0)
			return err_set(err, -EINVAL, "it is damaged or cut short");
		done += (size_t)got;
	}
	return 0;
}

static ssize_t next_of_range(struct stream *stream, void *out, size_t len, struct err *err)
{
	struct file_range *rest = &container_of(stream, struct file_stream, stream)->rest;
	size_t step = MIN(len, rest->len_bytes);
	int rc = file_range_read(*rest, 0, out, step, err);

	rest->offset_bytes += step;
	rest->len_bytes -= step;
	return rc < 0 ? rc : (ssize_t)step;
}

void file_stream_of_range(struct file_stream *file, struct file_range range)
{
	*file = (struct file_stream){ .stream.next = next_of_range, .rest = range };
}

static ssize_t next_of_pipe(struct stream *stream, void *out, size_t len, struct err *err)
{
	ssize_t got = read(container_of(stream, struct file_stream, stream)->rest.fd, out, len);

	return got < 0 ? err_sys(err, "reading it failed") : got;
}

void file_stream_of_pipe(struct file_stream *file, int fd)
{
	*file = (struct file_stream){ .stream.next = next_of_pipe, .rest.fd = fd };
}

uint64_t size_or_max(uint64_t size_bytes)
{
	return size_bytes ? MIN(size_bytes, DISK_BYTES_MAX) : DISK_BYTES_MAX;
}

uint64_t bounded_stream_max_bytes(uint64_t size_bytes)
{
	return 2 * size_or_max(size_bytes) + OVERHEAD_BYTES;
}

int refuse_larger_than(uint64_t size_bytes, struct err *err)
{
	if (size_or_max(size_bytes) == DISK_BYTES_MAX)
		return err_set(err, -EFBIG, "it is larger than the limit of %s",
			       size_text(DISK_BYTES_MAX).text);
	return err_set(err, -EFBIG, "it is larger than --size %s; raise that or leave it out",
		       size_text(size_bytes).text);
}

static ssize_t next_of_bounded(struct stream *stream, void *out, size_t len, struct err *err)
{
	struct bounded_stream *bounded = container_of(stream, struct bounded_stream, stream);
	uint64_t before = bounded->done_bytes;
	ssize_t got = stream_read(bounded->input, out, len, err);

	bounded->done_bytes += (uint64_t)MAX(got, 0);
	if (bounded->done_bytes > bounded_stream_max_bytes(bounded->size_bytes))
		return refuse_larger_than(bounded->size_bytes, err);
	if (before / SCRATCH_CHECK_EVERY_BYTES == bounded->done_bytes / SCRATCH_CHECK_EVERY_BYTES)
		return got;
	meter_show(&bounded->meter, "unpacking", bounded->done_bytes, 0, true);
	return scratch_check(err) ?: got;
}

void bounded_stream_open(struct bounded_stream *bounded, struct stream *input, uint64_t size_bytes)
{
	*bounded = (struct bounded_stream){ .stream.next = next_of_bounded,
					    .input = input,
					    .size_bytes = size_bytes };
}
