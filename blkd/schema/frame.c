/*
 * The header has the magic, flags, count, lengths, key id, the items' addresses, a salt if the frame is
 * sealed, and a checksum of all that. The body has a checksum for each item, mixed with its address so that a
 * misplaced block is noticed, and then the payload. Sealing encrypts the body, authenticates the header with
 * it, and adds a tag.
 *
 * A blob's note is a skippable frame of zstd at the start of the payload, with a checksum of its own.
 */
#include "blkd/schema/frame.h"

#include <string.h>
#include <zstd.h>

#include "base/check.h"
#include "base/checksum.h"
#include "base/table.h"

#define FRAME_MAGIC "BKF"
enum {
	FRAME_VERSION = '1',
	FLAG_BLOB = 1,
	FLAG_ZSTD = 2,
	ZSTD_LEVEL = 1, /* the fastest regular level, since checkpoints share the CPU with guests */
	/* looks_random reads a 64th of a frame: 1,024 bytes, or four for each byte value. */
	SAMPLE_BYTES = 8,
	SAMPLE_EVERY_BYTES = 512,
};

/* Each worker thread has its own, and never frees them, because workers live as long as the process. */
static __thread ZSTD_CCtx *compressor;
static __thread ZSTD_DCtx *decompressor;

static uint64_t bind_sum(uint64_t sum, struct block_addr addr)
{
	return sum ^ hash_u64(addr.node ^ hash_u64(addr.number));
}

static uint64_t item_sum(const struct frame *frame, size_t index)
{
	return checksum(frame->data + index * BLOCK_BYTES, frame->is_blob ? frame->len : BLOCK_BYTES);
}

/*
 * Whether compression is not worth trying. In data that is already compressed or encrypted, every byte value
 * is equally common, and a sample shows that far sooner than zstd gives up. Zeroes, text or repeated blocks
 * in any part of the frame make pairs of equal bytes more common.
 */
static bool looks_random(const struct frame *frame)
{
	size_t samples = frame->len / SAMPLE_EVERY_BYTES * SAMPLE_BYTES, equal_pairs = 0;
	uint16_t seen[256] = { 0 };

	if (frame->is_blob || frame->count < FRAME_BLOCKS_MAX)
		return false;
	/* Sample the ends of sectors, because that is where padding is. */
	for (size_t end = SAMPLE_EVERY_BYTES; end <= frame->len; end += SAMPLE_EVERY_BYTES) {
		for (size_t at = end - SAMPLE_BYTES; at < end; at++)
			equal_pairs += seen[frame->data[at]]++;
	}
	/* In random data one pair in 256 is equal. Allow a 32nd more than that for chance. */
	return equal_pairs < samples * samples / 2 / 256 * 33 / 32;
}

static uint64_t note_sum(const uint8_t *note, const struct frame *frame)
{
	return bind_sum(checksum(note, frame->note_len), frame->items[0].addr);
}

static void put_note(struct buf *out, const struct frame *frame)
{
	ASSERT(frame->is_blob);
	buf_put_u32(out, ZSTD_MAGIC_SKIPPABLE_START);
	buf_put_u32(out, (uint32_t)(sizeof(uint64_t) + frame->note_len));
	buf_put_u64(out, note_sum(frame->data + frame->len, frame));
	buf_put(out, frame->data + frame->len, frame->note_len);
}

/*
 * Leaves out empty if compressing saves less than a sixteenth, which is too little to repay decoding. A blob
 * with a note is always compressed.
 */
static void compress(struct buf *out, const struct frame *frame)
{
	size_t room = frame->note_len ? ZSTD_compressBound(frame->len) : frame->len, len;

	if (looks_random(frame))
		return;
	if (frame->note_len)
		put_note(out, frame);
	if (!compressor)
		compressor = ZSTD_createCCtx();
	ASSERT(compressor);
	len = ZSTD_compressCCtx(compressor, buf_reserve(out, room), room, frame->data, frame->len,
				ZSTD_LEVEL);
	if (ZSTD_isError(len) || (!frame->note_len && len > frame->len - frame->len / 16))
		out->len = 0;
	else
		out->len += len;
}

static void put_header(struct buf *out, const struct frame *frame, size_t packed_len, const struct key *key,
		       const uint8_t *salt)
{
	size_t start = out->len;

	buf_put(out, FRAME_MAGIC, 3);
	buf_put_u8(out, FRAME_VERSION);
	buf_put_u8(out, (uint8_t)((frame->is_blob ? FLAG_BLOB : 0) | (packed_len ? FLAG_ZSTD : 0)));
	buf_put_u8(out, (uint8_t)frame->count);
	buf_put_u32(out, (uint32_t)frame->len);
	buf_put_u32(out, (uint32_t)(packed_len ? packed_len : frame->len));
	buf_put_u64(out, key ? key->id : 0);
	for (size_t i = 0; i < frame->count; i++) {
		buf_put_u64(out, frame->items[i].addr.node);
		buf_put_u64(out, frame->items[i].addr.number);
	}
	if (key)
		buf_put(out, salt, SEAL_SALT_BYTES);
	buf_put_u64(out, checksum(out->data + start, out->len - start));
}

void frame_encode(struct buf *out, const struct frame *frame, const struct key *key,
		  const uint8_t salt[SEAL_SALT_BYTES])
{
	AUTO_BUF struct buf packed = { 0 };
	size_t start = out->len, body;
	uint8_t *tag;

	compress(&packed, frame);
	put_header(out, frame, packed.len, key, salt);
	body = out->len;
	for (size_t i = 0; i < frame->count; i++)
		buf_put_u64(out, bind_sum(item_sum(frame, i), frame->items[i].addr));
	buf_put(out, packed.len ? packed.data : frame->data, packed.len ? packed.len : frame->len);
	if (!key)
		return;
	tag = buf_reserve(out, SEAL_TAG_BYTES);
	seal_encrypt(&(struct sealed){ key, salt, out->data + start, body - start, out->data + body,
				       out->len - body, tag });
	out->len += SEAL_TAG_BYTES;
}

struct header {
	uint8_t flags;
	size_t payload_len, body_len;
	const uint8_t *salt;
};

static int wrong_length(struct err *err)
{
	return err_set(err, -EBADMSG, "its frame has the wrong length");
}

static int read_header(struct reader *in, struct header *header, struct frame *out, struct err *err)
{
	const uint8_t *start = in->at, *magic = read_span(in, 4);
	uint64_t sum;

	header->flags = read_u8(in);
	out->is_blob = header->flags & FLAG_BLOB;
	out->note_len = 0;
	out->count = read_u8(in);
	out->len = read_u32(in);
	header->payload_len = read_u32(in);
	out->key_id = read_u64(in);
	for (size_t i = 0; i < MIN(out->count, FRAME_BLOCKS_MAX); i++) {
		out->items[i].addr.node = read_u64(in);
		out->items[i].addr.number = read_u64(in);
	}
	header->salt = out->key_id ? read_span(in, SEAL_SALT_BYTES) : NULL;
	sum = in->bad ? 0 : checksum(start, (size_t)(in->at - start));
	if (read_u64(in) != sum || in->bad || memcmp(magic, FRAME_MAGIC, 3) != 0)
		return err_set(err, -EBADMSG, "its frame header is damaged");
	if (magic[3] != FRAME_VERSION)
		return err_set(err, -EPROTO, "it has frame format version %d, which needs a newer blkd",
			       magic[3] - '0');
	header->body_len =
		out->count * sizeof(uint64_t) + header->payload_len + (out->key_id ? SEAL_TAG_BYTES : 0);
	if (out->count == 0 || out->count > (out->is_blob ? 1 : FRAME_BLOCKS_MAX) ||
	    (out->is_blob ? out->len > BLOB_BYTES_MAX : out->len != out->count * BLOCK_BYTES) ||
	    in->left < header->body_len)
		return wrong_length(err);
	return 0;
}

int frame_peek(const uint8_t *bytes, size_t *len, struct frame *out, bool *is_compressed, struct err *err)
{
	struct reader in = reader_of(bytes, *len);
	struct header header;
	int rc = read_header(&in, &header, out, err);

	*is_compressed = rc == 0 && header.flags & FLAG_ZSTD;
	if (rc == 0)
		*len -= in.left - header.body_len;
	return rc;
}

static bool unpack(const struct header *header, const uint8_t *payload, struct frame *out)
{
	if (!(header->flags & FLAG_ZSTD))
		return header->payload_len == out->len && memcpy(out->data, payload, out->len);
	if (!decompressor)
		decompressor = ZSTD_createDCtx();
	ASSERT(decompressor);
	return ZSTD_decompressDCtx(decompressor, out->data, out->len, payload, header->payload_len) ==
	       out->len;
}

/* Allocates the frame's data, and puts any note after the room for the blob. False if the note is damaged. */
static bool take_note(const struct header *header, const uint8_t *payload, struct frame *out)
{
	struct reader in = reader_of(payload, header->payload_len);
	bool has_note =
		out->is_blob && header->flags & FLAG_ZSTD && read_u32(&in) == ZSTD_MAGIC_SKIPPABLE_START;
	size_t len = has_note ? read_u32(&in) - sizeof(uint64_t) : 0;
	uint64_t sum = read_u64(&in);
	const uint8_t *note = has_note ? read_span(&in, len) : NULL;

	out->note_len = note ? len : 0;
	out->data = mem_alloc_pages(out->len + out->note_len);
	if (note)
		memcpy(out->data + out->len, note, len);
	return !has_note || (note && sum == note_sum(note, out));
}

static int read_body(const struct header *header, const uint8_t *body, struct frame *out, struct err *err)
{
	struct reader sums = reader_of(body, out->count * sizeof(uint64_t));
	bool good = true;

	if (!out->is_borrowed)
		good = take_note(header, body + sums.left, out) && unpack(header, body + sums.left, out);
	for (size_t i = 0; good && i < out->count; i++) {
		out->items[i].sum = item_sum(out, i);
		good = read_u64(&sums) == bind_sum(out->items[i].sum, out->items[i].addr) ||
		       PLANTED("no checksum");
	}
	if (good)
		return 0;
	if (!out->is_borrowed)
		free(out->data);
	out->data = NULL;
	out->is_borrowed = false;
	return err_set(err, -EBADMSG, "its data does not match its checksum");
}

int frame_decode(const uint8_t *bytes, size_t len, const struct keyring *keyring, struct frame *out,
		 struct err *err)
{
	struct reader in = reader_of(bytes, len);
	AUTO_FREE uint8_t *plain = NULL;
	struct header header;
	int rc;

	out->data = NULL;
	out->is_borrowed = false;
	rc = read_header(&in, &header, out, err);
	if (rc == 0 && in.left != header.body_len)
		rc = wrong_length(err);
	if (rc == 0)
		rc = keyring_require(keyring, out->key_id, err);
	if (rc < 0)
		return rc;
	if (!out->key_id)
		return read_body(&header, in.at, out, err);
	plain = mem_dup(in.at, in.left);
	if (!seal_decrypt(&(struct sealed){ keyring_find(keyring, out->key_id), header.salt, bytes,
					    len - in.left, plain, in.left - SEAL_TAG_BYTES,
					    plain + in.left - SEAL_TAG_BYTES }))
		return err_set(err, -EBADMSG, "its ciphertext does not authenticate");
	return read_body(&header, plain, out, err);
}

int frame_borrow(uint8_t *bytes, size_t len, const struct keyring *keyring, struct frame *out,
		 struct err *err)
{
	struct reader in = reader_of(bytes, len);
	struct header header;

	if (read_header(&in, &header, out, NULL) < 0 || out->key_id || header.flags & FLAG_ZSTD ||
	    header.payload_len != out->len)
		return frame_decode(bytes, len, keyring, out, err);
	out->data = bytes + len - out->len;
	out->is_borrowed = true;
	return read_body(&header, in.at, out, err);
}

int frame_find(const struct frame *frame, struct block_addr addr)
{
	for (size_t i = 0; i < frame->count; i++) {
		if (addr_equal(frame->items[i].addr, addr))
			return (int)i;
	}
	return -1;
}
