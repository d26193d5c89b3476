#include "blkd/hot/set.h"

#include <string.h>

#include "blkd/map/update.h"

#define LIST_MAGIC "BKT1"
enum {
	NEW_NODE = 0x80
};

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

int hot_set_load(struct layers *layers, const struct map_root *root, struct hot_set *out, struct err *err)
{
	struct page *leaf = NULL, *list = NULL;
	bool good = root->height == 1;
	int rc = good ? pages_get(layers->pages, &root->ptr, 0, &leaf, err) : 0;

	*out = (struct hot_set){ 0 };
	good = leaf && leaf->len;
	for (size_t i = 0; good && i < leaf->len; i++) {
		good = ptr_is_stored(&leaf->entries[i]);
		if (i)
			vec_push(&out->bundles, (struct hot_bundle){ .ptr = leaf->entries[i] });
	}
	if (good)
		rc = pages_get(layers->pages, &leaf->entries[0], PAGE_BLOB, &list, err);
	if (!list || !hot_list_decode(page_blob(list), out))
		hot_set_free(out);
	page_decref(list);
	page_decref(leaf);
	return rc == -ETIMEDOUT || rc == -ECANCELED ? rc : 0;
}

int hot_set_store(struct layers *layers, const struct hot_set *set, uint64_t key_id, struct map_root *root,
		  struct err *err)
{
	struct map_writer writer = { .pages = layers->pages, .packer = packer_of(&layers->packs, key_id) };
	struct block_ptr entries[1 + HOT_BUNDLES_MAX], top = PTR_HOLE;
	AUTO_BUF struct buf list = { 0 };
	struct page *page;
	int rc;

	hot_list_encode(&list, set);
	page = page_new(PAGE_BLOB, list.data, list.len);
	rc = map_writer_add(&writer, &page, 1, entries, err);
	for (size_t i = 0; i < set->bundles.len; i++)
		entries[1 + i] = set->bundles.items[i].ptr;
	if (rc == 0) {
		page = page_new(0, entries, 1 + set->bundles.len);
		rc = map_writer_add(&writer, &page, 1, &top, err);
	}
	rc = map_writer_finish(&writer, rc, err);
	if (rc == 0)
		*root = (struct map_root){ top, 1 };
	return rc;
}
