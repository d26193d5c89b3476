/*
 * Decompresses gzip, xz, zstd and bzip2. A file may have several members, one after another, and zeroes after
 * them. libarchive's filters would be shorter to call, but they do not check gzip's CRC, and they take a file
 * that is cut in the header of a later member for whole.
 */
#include <bzlib.h>
#include <lzma.h>
#include <string.h>
#include <zlib.h>
#include <zstd.h>
#include <zstd_errors.h>

#include "base/check.h"
#include "base/mem.h"
#include "tools/blkctl/stream.h"

#define INPUT_BYTES (128 * KIB)
/* `xz -9` needs 65 MiB. libzstd has a limit of its own, of 128 MiB. */
#define XZ_MEMORY_BYTES_MAX GIB

enum step {
	STEP_MORE,
	STEP_MEMBER_ENDED,
	STEP_DAMAGED,
	STEP_NEEDS_MEMORY,
};

struct decompressor {
	struct stream stream, *input;
	const struct codec *codec;
	bool in_member; /* if so, `state` is in use */
	union {
		z_stream gzip;
		lzma_stream xz;
		ZSTD_DStream *zstd;
		bz_stream bzip2;
	} state;
	uint8_t *in, *out; /* a step may use in_len and out_len bytes at these, and lowers the lengths */
	size_t in_len, out_len;
	uint8_t buffer[INPUT_BYTES];
};

struct codec {
	const char *format;
	bool (*begin)(struct decompressor *d);
	enum step (*step)(struct decompressor *d);
	void (*end)(struct decompressor *d);
};

static bool gzip_begin(struct decompressor *d)
{
	return inflateInit2(&d->state.gzip, MAX_WBITS + 16) == Z_OK; /* 16 selects gzip's framing */
}

static enum step gzip_step(struct decompressor *d)
{
	z_stream *z = &d->state.gzip;
	int rc;

	z->next_in = d->in, z->avail_in = (unsigned)d->in_len;
	z->next_out = d->out, z->avail_out = (unsigned)d->out_len;
	rc = inflate(z, Z_NO_FLUSH);
	d->in_len = z->avail_in, d->out_len = z->avail_out;
	return rc == Z_STREAM_END		 ? STEP_MEMBER_ENDED
	       : rc == Z_OK || rc == Z_BUF_ERROR ? STEP_MORE
						 : STEP_DAMAGED;
}

static void gzip_end(struct decompressor *d)
{
	inflateEnd(&d->state.gzip);
}

static bool xz_begin(struct decompressor *d)
{
	return lzma_stream_decoder(&d->state.xz, XZ_MEMORY_BYTES_MAX, 0) == LZMA_OK;
}

static enum step xz_step(struct decompressor *d)
{
	lzma_stream *z = &d->state.xz;
	lzma_ret rc;

	z->next_in = d->in, z->avail_in = d->in_len;
	z->next_out = d->out, z->avail_out = d->out_len;
	rc = lzma_code(z, LZMA_RUN);
	d->in_len = z->avail_in, d->out_len = z->avail_out;
	if (rc == LZMA_MEMLIMIT_ERROR || rc == LZMA_MEM_ERROR)
		return STEP_NEEDS_MEMORY;
	return rc == LZMA_STREAM_END ? STEP_MEMBER_ENDED : rc == LZMA_OK ? STEP_MORE : STEP_DAMAGED;
}

static void xz_end(struct decompressor *d)
{
	lzma_end(&d->state.xz);
}

static bool zstd_begin(struct decompressor *d)
{
	d->state.zstd = ZSTD_createDStream();
	return d->state.zstd != NULL;
}

static enum step zstd_step(struct decompressor *d)
{
	ZSTD_inBuffer in = { d->in, d->in_len };
	ZSTD_outBuffer out = { d->out, d->out_len };
	size_t rc = ZSTD_decompressStream(d->state.zstd, &out, &in);

	d->in_len -= in.pos, d->out_len -= out.pos;
	if (ZSTD_getErrorCode(rc) == ZSTD_error_frameParameter_windowTooLarge)
		return STEP_NEEDS_MEMORY;
	return rc == 0 ? STEP_MEMBER_ENDED : ZSTD_isError(rc) ? STEP_DAMAGED : STEP_MORE;
}

static void zstd_end(struct decompressor *d)
{
	ZSTD_freeDStream(d->state.zstd);
}

static bool bzip2_begin(struct decompressor *d)
{
	return BZ2_bzDecompressInit(&d->state.bzip2, 0, 0) == BZ_OK;
}

static enum step bzip2_step(struct decompressor *d)
{
	bz_stream *z = &d->state.bzip2;
	int rc;

	z->next_in = (char *)d->in, z->avail_in = (unsigned)d->in_len;
	z->next_out = (char *)d->out, z->avail_out = (unsigned)d->out_len;
	rc = BZ2_bzDecompress(z);
	d->in_len = z->avail_in, d->out_len = z->avail_out;
	return rc == BZ_STREAM_END ? STEP_MEMBER_ENDED : rc == BZ_OK ? STEP_MORE : STEP_DAMAGED;
}

static void bzip2_end(struct decompressor *d)
{
	BZ2_bzDecompressEnd(&d->state.bzip2);
}

static const struct codec *codec_of(const char *format)
{
	static const struct codec codecs[] = {
		{ "gzip", gzip_begin, gzip_step, gzip_end },
		{ "xz", xz_begin, xz_step, xz_end },
		{ "zstd", zstd_begin, zstd_step, zstd_end },
		{ "bzip2", bzip2_begin, bzip2_step, bzip2_end },
	};

	for (size_t i = 0; i < ARRAY_LEN(codecs); i++)
		if (strcmp(format, codecs[i].format) == 0)
			return &codecs[i];
	return NULL;
}

bool is_compression(const char *format)
{
	return codec_of(format) != NULL;
}

/* Leaves in_len 0 only at the end of the input. Between members, it passes over zeroes. */
static int refill(struct decompressor *d, struct err *err)
{
	for (;;) {
		ssize_t got;

		while (!d->in_member && d->in_len && *d->in == 0)
			d->in++, d->in_len--;
		if (d->in_len)
			return 0;
		got = stream_read(d->input, d->buffer, sizeof(d->buffer), err);
		if (got <= 0)
			return (int)got;
		d->in = d->buffer, d->in_len = (size_t)got;
	}
}

static int run_step(struct decompressor *d, struct err *err)
{
	size_t in_len = d->in_len, out_len = d->out_len;
	enum step step = STEP_NEEDS_MEMORY;

	if (!d->in_member) {
		memset(&d->state, 0, sizeof(d->state));
		d->in_member = d->codec->begin(d);
	}
	if (d->in_member)
		step = d->codec->step(d);
	d->in += in_len - d->in_len;
	if (step == STEP_NEEDS_MEMORY)
		return err_set(err, -ENOMEM, "its %s data needs too much memory; decompress it first",
			       d->codec->format);
	if (step == STEP_DAMAGED)
		return err_set(err, -EINVAL, "its %s data is damaged", d->codec->format);
	if (step == STEP_MORE && in_len == d->in_len && out_len == d->out_len)
		return err_set(err, -EINVAL, "its %s data is cut short", d->codec->format);
	if (step == STEP_MEMBER_ENDED) {
		d->codec->end(d);
		d->in_member = false;
	}
	return 0;
}

static ssize_t next_decompressed(struct stream *stream, void *out, size_t len, struct err *err)
{
	struct decompressor *d = container_of(stream, struct decompressor, stream);
	size_t room = MIN(len, GIB); /* zlib and libbz2 count in 32 bits */
	int rc = 0;

	d->out = out, d->out_len = room;
	while (rc == 0 && d->out_len == room) {
		rc = refill(d, err);
		if (rc == 0 && !d->in_len && !d->in_member)
			return 0;
		if (rc == 0)
			rc = run_step(d, err);
	}
	return rc < 0 ? rc : (ssize_t)(room - d->out_len);
}

struct stream *decompressor_new(const char *format, struct stream *input)
{
	struct decompressor *d = NEW(struct decompressor);

	d->stream.next = next_decompressed;
	d->input = input;
	d->codec = codec_of(format);
	ASSERT(d->codec);
	return &d->stream;
}

void decompressor_free(struct stream *stream)
{
	struct decompressor *d = stream ? container_of(stream, struct decompressor, stream) : NULL;

	if (d && d->in_member)
		d->codec->end(d);
	free(d);
}
