/*
 * The streams of bytes that `blkctl import` reads: a file, what a stream decompresses to, and a bounded
 * stream.
 */
#pragma once

#include <sys/types.h>

#include "base/err.h"
#include "tools/blkctl/meter.h"

enum {
	/* Covers every magic number, and a GPT with its usual 128 entries. */
	STREAM_HEAD_BYTES = 32 * 1024
};

/* Each kind of stream embeds this, sets `next`, and zeroes the rest. */
struct stream {
	/* Returns at least one byte, or 0 at the end, or a negative errno. */
	ssize_t (*next)(struct stream *stream, void *out, size_t len, struct err *err);
	uint8_t head[STREAM_HEAD_BYTES]; /* the first bytes, after stream_peek */
	size_t head_len, head_used;
	bool ended;
};

/* Fills `head` without consuming it. Call it at most once, before any read. */
int stream_peek(struct stream *stream, struct err *err);
/* Returns fewer bytes than len only at the end. The first argument is a struct stream. */
ssize_t stream_read(void *stream, void *out, size_t len, struct err *err);

/* Part of a seekable file. */
struct file_range {
	int fd;
	uint64_t offset_bytes, len_bytes;
};

/* Reads exactly len bytes from that offset within the range. */
int file_range_read(struct file_range range, uint64_t offset_bytes, void *out, size_t len, struct err *err);

struct file_stream {
	struct stream stream;
	struct file_range rest;
};

/* Neither takes the descriptor over. */
void file_stream_of_range(struct file_stream *file, struct file_range range);
void file_stream_of_pipe(struct file_stream *file, int fd);

/*
 * A stream whose bytes end up in the scratch folder. It shows progress, and fails once it is too long for
 * the disk or the folder is too full.
 */
struct bounded_stream {
	struct stream stream, *input;
	uint64_t size_bytes; /* of the disk, or 0 */
	uint64_t done_bytes;
	struct meter meter;
};

void bounded_stream_open(struct bounded_stream *bounded, struct stream *input, uint64_t size_bytes);
/* The longest archive or image file that is accepted for a disk of this size, which may be 0 for unknown. */
uint64_t bounded_stream_max_bytes(uint64_t size_bytes);
/* The error for an image that does not fit a disk of this size, or any disk if that is 0. */
int refuse_larger_than(uint64_t size_bytes, struct err *err);
/* The size, or the most that a volume can have if that is 0. */
uint64_t size_or_max(uint64_t size_bytes);

/* In decompress.c. Whether this format of sniff.h is one that decompressor_new accepts. */
bool is_compression(const char *format);
/* The result fails unless the input is whole and its checksums are right. It does not own the input. */
struct stream *decompressor_new(const char *format, struct stream *input);
/* Accepts NULL. */
void decompressor_free(struct stream *stream);
