/*
 * Fuzzes the parsers of what blkd stores. The input's first byte picks the parser. Where a checksum or a tag
 * guards the parser, a correct one is added, so that the fuzzer gets past it. Whatever parses must come out
 * the same when it is encoded again.
 */
#include <string.h>

#include "base/check.h"
#include "base/checksum.h"
#include "blkd/map/snapshot_index.h"
#include "blkd/schema/forward.h"
#include "blkd/schema/frame.h"
#include "blkd/schema/head.h"
#include "blkd/schema/node_record.h"
#include "blkd/schema/origin.h"
#include "blkd/schema/takeover_root.h"
#include "cache/batch.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len);

static struct keyring keyring;

static void check_same(const struct buf *first, const struct buf *second)
{
	ASSERT(first->len == second->len && memcmp(first->data, second->data, first->len) == 0);
}

static void fuzz_manifest(struct reader *in)
{
	uint16_t data_blocks = read_u8(in);
	size_t len = MANIFEST_HEADER_BYTES + MIN(in->left, MANIFEST_BYTES_MAX - MANIFEST_HEADER_BYTES);
	AUTO_FREE uint8_t *bytes = mem_alloc(len);
	struct manifest manifest = { .data_blocks = data_blocks };
	struct record record;

	read_bytes(in, bytes + MANIFEST_HEADER_BYTES, len - MANIFEST_HEADER_BYTES);
	manifest_finish(&(struct manifest_writer){ .bytes = bytes, .len = len }, &manifest, 1);
	ASSERT(!manifest_decode(bytes, len, 2, &manifest) && !manifest_decode(bytes, len - 1, 1, &manifest));
	if (!manifest_decode(bytes, len, 1, &manifest))
		return;
	for (struct reader records = manifest_records(bytes, &manifest); record_next(&records, &record);) {
		if (record_has_blocks(&record)) {
			record_word(&record, record.count - 1);
			data_blocks -= record.count;
		}
	}
	ASSERT(data_blocks == 0);
}

/* The fuzzer chooses the header's fields, and by how much the payload's length is wrong. */
static void fuzz_frame(struct reader *in)
{
	uint8_t flags = read_u8(in), count = read_u8(in), salt[SEAL_SALT_BYTES] = { 0 };
	uint32_t plain_len = read_u32(in);
	int8_t slack = (int8_t)read_u8(in);
	const struct key *key = flags & 0x80 ? keyring.keys.items : NULL;
	AUTO_BUF struct buf out = { 0 };
	AUTO_FREE uint8_t *exact = NULL;
	struct frame frame;
	size_t header_len;

	buf_put(&out, "BKF1", 4);
	buf_put_u8(&out, flags);
	buf_put_u8(&out, count);
	buf_put_u32(&out, plain_len);
	buf_put_u32(&out, (uint32_t)(in->left - count * sizeof(uint64_t)) + slack);
	buf_put_u64(&out, key ? key->id : 0);
	for (size_t i = 0; i < 2 * MIN(count, FRAME_BLOCKS_MAX); i++)
		buf_put_u64(&out, i + 1);
	buf_put(&out, salt, key ? sizeof(salt) : 0);
	buf_put_u64(&out, checksum(out.data, out.len));
	header_len = out.len;
	buf_put(&out, in->at, in->left);
	if (key) {
		uint8_t *tag = buf_reserve(&out, SEAL_TAG_BYTES);

		seal_encrypt(&(struct sealed){ key, salt, out.data, header_len, out.data + header_len,
					       in->left, tag });
		out.len += SEAL_TAG_BYTES;
	}
	exact = mem_dup(out.data, out.len);
	if (frame_decode(exact, out.len, &keyring, &frame, NULL) == 0)
		free(frame.data);
	if (frame_decode(in->at, in->left, &keyring, &frame, NULL) == 0)
		free(frame.data);
}

/* A valid frame with one byte changed must yield the same data, or fail. */
static void fuzz_frame_damage(struct reader *in)
{
	uint8_t shape = read_u8(in), flip = read_u8(in), data[2 * BLOCK_BYTES] = { 0 };
	uint16_t at = read_u16(in);
	size_t len = MIN(in->left, sizeof(data));
	struct frame frame = { .is_blob = shape & 1, .count = 2 - (shape & 1), .data = data }, found;
	AUTO_BUF struct buf out = { 0 };

	read_bytes(in, data, len);
	frame.len = frame.is_blob ? MAX(len, 1) : sizeof(data);
	frame_encode(&out, &frame, shape & 2 ? keyring.keys.items : NULL, (uint8_t[SEAL_SALT_BYTES]){ 0 });
	out.data[at % out.len] ^= flip;
	if (frame_decode(out.data, out.len, &keyring, &found, NULL) < 0) {
		ASSERT(flip);
		return;
	}
	ASSERT(!(flip && shape & 2) && found.len == frame.len && memcmp(found.data, data, frame.len) == 0);
	free(found.data);
}

static void fuzz_page(struct reader *in)
{
	int level = read_u8(in) % (MAP_HEIGHT_MAX + 1) - 1;
	AUTO_BUF struct buf bytes = { 0 }, first = { 0 }, second = { 0 };
	AUTO_FREE struct page *page = NULL, *again = NULL;

	buf_put(&bytes, "BKM1", 4);
	buf_put_u8(&bytes, (uint8_t)level);
	buf_put(&bytes, in->at, in->left);
	if (page_decode(bytes.data, bytes.len, level, &page, NULL) < 0)
		return;
	ASSERT(level == PAGE_BLOB || page->len <= level_entries(level));
	page_encode(&first, page);
	ASSERT(page_decode(first.data, first.len, level, &again, NULL) == 0 && again->len == page->len);
	for (size_t i = 0; level != PAGE_BLOB && i < page->len; i++) {
		struct block_ptr ptr = page_entry(page, i), same = page_entry(again, i);

		ASSERT(addr_equal(ptr.addr, same.addr) && ptr.offset == same.offset && ptr.len == same.len);
	}
	page_encode(&second, again);
	check_same(&first, &second);
}

static void fuzz_origin(struct reader *in)
{
	int level = read_u8(in) % MAP_HEIGHT_MAX;
	AUTO_BUF struct buf bytes = { 0 }, first = { 0 }, second = { 0 };
	struct origin origin, again;

	buf_put(&bytes, "BKR1", 4);
	buf_put(&bytes, (uint8_t[40]){ 1 }, 40);
	buf_put(&bytes, "BKM1", 4);
	buf_put(&bytes, in->at, in->left);
	origin_decode(reader_of(bytes.data, bytes.len), level, &origin);
	if (!origin.page)
		return;
	origin_encode(&first, &origin);
	origin_decode(reader_of(first.data, first.len), level, &again);
	origin_encode(&second, &again);
	check_same(&first, &second);
	free(origin.page);
	free(again.page);
}

static void fuzz_head(struct reader *in)
{
	AUTO_BUF struct buf first = { 0 }, second = { 0 };
	struct head head;
	struct reader again;

	head_decode_stored(in, &head);
	if (in->bad)
		return;
	ASSERT(head.attrs.size_bytes <= VOLUME_BYTES_MAX && head.root.height <= MAP_HEIGHT_MAX);
	head_was_released(&head, head.serial);
	head_encode_stored(&first, &head);
	again = reader_of(first.data, first.len);
	head_decode_stored(&again, &head);
	ASSERT(!again.bad && !again.left);
	head_encode_stored(&second, &head);
	check_same(&first, &second);
}

static void check_snapshot(void *arg, const struct snapshot *snapshot)
{
	AUTO_BUF struct buf first = { 0 }, second = { 0 };
	struct snapshot copy;
	struct reader again;

	(void)arg;
	snapshot_encode(&first, snapshot);
	again = reader_of(first.data, first.len);
	snapshot_decode(&again, &copy);
	ASSERT(!again.bad && !again.left);
	snapshot_encode(&second, &copy);
	check_same(&first, &second);
}

static void fuzz_index_shard(struct reader *in)
{
	AUTO_FREE struct page *page = page_new(PAGE_BLOB, in->at, in->left);

	index_shard_each(page, check_snapshot, NULL, NULL);
}

static void fuzz_node_record(struct reader *in)
{
	struct node_record record = { 0 };

	node_record_decode(in, &record);
	for (size_t i = 0; !in->bad && i < record.gc_roots.len; i++)
		ASSERT(record.gc_roots.items[i].root.height <= MAP_HEIGHT_MAX);
	free(record.gc_roots.items);
}

static void fuzz_forward(struct reader *in)
{
	struct forward forward = { 0 };

	forward_decode(in, &forward);
	for (size_t i = 0; !in->bad && i < forward.entries.len; i++) {
		const struct forward_entry *found = forward_find(&forward, forward.entries.items[i].offset);

		ASSERT(!found || ptr_is_stored(&found->to));
	}
	free(forward.entries.items);
}

static void fuzz_wrapping(struct reader *in)
{
	static const struct object_format format = { "BKH", '1', "head" };
	AUTO_BUF struct buf bytes = { 0 };
	struct reader body;
	struct pack_id pack;

	buf_printf(&bytes, PACKS_PREFIX "%.*s", (int)in->left, (const char *)in->at);
	pack_key_parse(PACKS_PREFIX, (const char *)bytes.data, &pack);
	takeover_root_volume((const char *)bytes.data, &(struct id){ 0 });
	bytes.len = 0;
	buf_put(&bytes, in->at, in->left);
	object_end(&bytes, "key");
	ASSERT(object_open(&bytes, &format, "another key", &body, NULL) < 0);
	if (object_open(&bytes, &format, "key", &body, NULL) == 0)
		ASSERT(body.left == in->left - 4);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len)
{
	static void (*const parsers[])(struct reader * in) = {
		fuzz_manifest,	  fuzz_frame,	    fuzz_frame_damage, fuzz_page,     fuzz_head,
		fuzz_index_shard, fuzz_node_record, fuzz_forward,      fuzz_wrapping, fuzz_origin,
	};
	struct reader in = reader_of(data, len);

	if (!keyring.keys.len)
		keyring_add(&keyring, (uint8_t[KEY_BYTES]){ 1 });
	if (len > 1)
		parsers[read_u8(&in) % ARRAY_LEN(parsers)](&in);
	return 0;
}
