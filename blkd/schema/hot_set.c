/*
 * The list codes each entry against the one before. A bundle has a count of blocks, their addresses and their
 * data, and then map pages up to its end. The frames around them compress, seal and verify both.
 */
#include "blkd/schema/hot_set.h"

#include <string.h>

#define LIST_MAGIC "BKT1"
#define BUNDLE_MAGIC "BKB1"
enum {
	NEW_NODE = 0x80
};

bool hot_set_is_guess(const struct hot_set *set)
{
	for (size_t i = 0; i < set->entries.len; i++) {
		if (set->entries.items[i].age == 0)
			return false;
	}
	return set->entries.len != 0;
}

void hot_set_free(struct hot_set *set)
{
	free(set->entries.items);
	free(set->bundles.items);
	*set = (struct hot_set){ 0 };
}

void hot_list_encode(struct buf *out, const struct hot_set *set)
{
	struct hot_entry before = { 0 };

	buf_put(out, LIST_MAGIC, 4);
	for (size_t i = 0; i < set->bundles.len; i++)
		buf_put_varint(out, set->bundles.items[i].blocks);
	for (size_t i = 0; i < set->entries.len; before = set->entries.items[i++]) {
		const struct hot_entry *entry = &set->entries.items[i];
		uint64_t step = entry->addr.number - before.addr.number;

		buf_put_varint(out, entry->block - before.block);
		buf_put_u8(out, entry->bundle);
		buf_put_u8(out, entry->age | (entry->addr.node != before.addr.node ? NEW_NODE : 0));
		if (entry->addr.node != before.addr.node)
			buf_put_u64(out, entry->addr.node);
		buf_put_varint(out, step << 1 ^ -(step >> 63));
	}
}

bool hot_list_decode(struct reader in, struct hot_set *set)
{
	const uint8_t *magic = read_span(&in, 4);
	struct hot_entry entry = { 0 };

	if (!magic || memcmp(magic, LIST_MAGIC, 4) != 0)
		return false;
	for (size_t i = 0; i < set->bundles.len; i++)
		set->bundles.items[i].blocks = (uint32_t)read_varint(&in);
	while (in.left && !in.bad && set->entries.len < HOT_BLOCKS_MAX) {
		uint64_t gap = read_varint(&in), step;
		uint8_t flags;

		entry.block += gap;
		entry.bundle = read_u8(&in);
		flags = read_u8(&in);
		entry.age = flags & (NEW_NODE - 1);
		if (flags & NEW_NODE)
			entry.addr.node = read_u64(&in);
		step = read_varint(&in);
		entry.addr.number += step >> 1 ^ -(step & 1);
		in.bad |= entry.bundle > set->bundles.len || (gap == 0 && set->entries.len) ||
			  MAX(gap, entry.block) >= VOLUME_BYTES_MAX / BLOCK_BYTES;
		vec_push(&set->entries, entry);
	}
	return !in.left && !in.bad;
}

static void put_addr(struct buf *out, struct block_addr addr)
{
	buf_put_u64(out, addr.node);
	buf_put_u64(out, addr.number);
}

static struct block_addr read_addr(struct reader *in)
{
	struct block_addr addr = { .node = read_u64(in) };

	addr.number = read_u64(in);
	return addr;
}

uint8_t *bundle_put_blocks(struct buf *out, const struct block_ptr *ptrs, size_t count)
{
	uint8_t *data;

	buf_put(out, BUNDLE_MAGIC, 4);
	buf_put_u32(out, (uint32_t)count);
	for (size_t i = 0; i < count; i++)
		put_addr(out, ptrs[i].addr);
	data = buf_reserve(out, count * BLOCK_BYTES);
	out->len += count * BLOCK_BYTES;
	return data;
}

void bundle_put_page(struct buf *out, const struct page *page)
{
	AUTO_BUF struct buf encoded = { 0 };

	page_encode(&encoded, page);
	put_addr(out, page->addr);
	buf_put_u8(out, (uint8_t)page->level);
	buf_put_varint(out, encoded.len);
	buf_put(out, encoded.data, encoded.len);
}

const uint8_t *bundle_read_blocks(struct reader *in, struct read_cache_block blocks[BUNDLE_BLOCKS_MAX],
				  size_t *count)
{
	const uint8_t *magic = read_span(in, 4), *data;

	*count = read_u32(in);
	if (in->bad || memcmp(magic, BUNDLE_MAGIC, 4) != 0 || *count - 1 >= BUNDLE_BLOCKS_MAX)
		return NULL;
	for (size_t i = 0; i < *count; i++)
		blocks[i].addr = read_addr(in);
	data = read_span(in, *count * BLOCK_BYTES);
	return in->bad ? NULL : data;
}

bool bundle_read_page(struct reader *in, struct bundle_page *out)
{
	if (!in->left)
		return false;
	out->addr = read_addr(in);
	out->level = read_u8(in);
	out->len = read_varint(in);
	out->bytes = read_span(in, out->len);
	return !in->bad && out->level < MAP_HEIGHT_MAX;
}
