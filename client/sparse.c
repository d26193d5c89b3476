/* Encodes and decodes the sparse stream. The decoder takes its input in pieces of any size. */
#include "client/sparse.h"

#include <inttypes.h>
#include <string.h>

void sparse_put_magic(struct buf *out)
{
	buf_put(out, SPARSE_MAGIC, SPARSE_HEADER_BYTES);
}

void sparse_put_frame(struct buf *out, uint64_t offset_bytes, uint64_t len_bytes)
{
	buf_put_u64(out, offset_bytes);
	buf_put_u64(out, len_bytes);
}

static int begin_frame(struct sparse_decoder *decoder, struct err *err)
{
	struct reader in = reader_of(decoder->header, sizeof(decoder->header));
	uint64_t offset_bytes = read_u64(&in), len_bytes = read_u64(&in);

	decoder->left_bytes = len_bytes;
	decoder->failing =
		offset_bytes == SPARSE_FAILURE && len_bytes && len_bytes < sizeof(decoder->message);
	if (decoder->failing)
		return 0;
	if (offset_bytes < decoder->offset_bytes || !range_fits(offset_bytes, len_bytes, INT64_MAX))
		return err_set(err, -EINVAL,
			       "the sparse stream's frame at %" PRIu64 " is out of order or out of range",
			       offset_bytes);
	decoder->offset_bytes = offset_bytes;
	decoder->ended = len_bytes == 0;
	return 0;
}

static int take_header(struct sparse_decoder *decoder, const uint8_t *data, size_t len, struct err *err)
{
	memcpy(decoder->header + decoder->header_len, data, len);
	decoder->header_len = (decoder->header_len + len) % SPARSE_HEADER_BYTES;
	if (decoder->header_len)
		return 0;
	if (decoder->began)
		return begin_frame(decoder, err);
	decoder->began = true;
	if (memcmp(decoder->header, SPARSE_MAGIC, SPARSE_HEADER_BYTES) != 0)
		return err_set(err, -EINVAL, "this is not a sparse stream of version 1");
	return 0;
}

static int take_payload(struct sparse_decoder *decoder, const uint8_t *data, size_t len, struct err *err)
{
	decoder->left_bytes -= len;
	if (decoder->failing) {
		memcpy(decoder->message + decoder->message_len, data, len);
		decoder->message_len += len;
		return decoder->left_bytes ? 0 : err_set(err, -EIO, "%s", decoder->message);
	}
	decoder->offset_bytes += len;
	return decoder->on_data(decoder->arg, decoder->offset_bytes - len, data, len, err);
}

int sparse_feed(struct sparse_decoder *decoder, const void *data, size_t len, struct err *err)
{
	for (const uint8_t *at = data; len > 0;) {
		uint64_t left_bytes = decoder->left_bytes;
		size_t step = MIN(len, left_bytes ? left_bytes : SPARSE_HEADER_BYTES - decoder->header_len);
		int rc;

		if (decoder->ended)
			return err_set(err, -EINVAL, "the sparse stream goes on after its last frame");
		rc = left_bytes ? take_payload(decoder, at, step, err) : take_header(decoder, at, step, err);
		if (rc < 0)
			return rc;
		at += step;
		len -= step;
	}
	return 0;
}

int sparse_finish(const struct sparse_decoder *decoder, uint64_t *size_bytes, struct err *err)
{
	if (!decoder->ended)
		return err_set(err, -EINVAL,
			       "the sparse stream was cut short at byte %" PRIu64 " of the image",
			       decoder->offset_bytes);
	*size_bytes = decoder->offset_bytes;
	return 0;
}
