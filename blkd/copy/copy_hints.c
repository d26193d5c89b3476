/* As with map pages, there are two generations. When the current one is full, the older is dropped whole. */
#include "blkd/copy/copy_hints.h"

#include "base/mem.h"

enum {
	/* Room for a leaf for each block of a group, or for the latest few replicas that have the group. */
	LIST_BYTES_MAX = 512,
	GETS_AT_ONCE = 512 /* groups in one call to RocksDB, whose keys take 25 KiB */
};

static struct meta_key generation_key(uint64_t generation)
{
	return meta_key_of(META_COPY, generation, 0, 0);
}

static struct meta_key group_key(uint64_t generation, struct block_addr addr)
{
	return meta_key_of(META_COPY, generation, addr.node, addr.number / FRAME_BLOCKS_MAX);
}

/* The key of generation 0, which has no hints, says which generation is current and how full it is. */
static void read_state(struct copy_hints *hints)
{
	struct meta_key key = generation_key(0);
	AUTO_BUF struct buf value = { 0 };
	struct reader in;

	meta_drain(hints->meta);
	meta_get(hints->meta, &key, &value, 1);
	in = reader_of(value.data, value.len);
	hints->generation = read_u64(&in);
	hints->generation = MAX(hints->generation, 2);
	hints->generation_bytes = read_u64(&in);
}

void copy_hints_get(struct copy_hints *hints, const struct block_addr *addrs, struct buf *lists, size_t count)
{
	AUTO_FREE struct meta_key *keys = mem_zalloc((size_t)2 * GETS_AT_ONCE, sizeof(*keys));
	AUTO_FREE struct buf *values = mem_zalloc((size_t)2 * GETS_AT_ONCE, sizeof(*values));

	read_state(hints);
	for (size_t first = 0; first < count; first += GETS_AT_ONCE) {
		size_t some = MIN(count - first, GETS_AT_ONCE);

		for (size_t i = 0; i < 2 * some; i++)
			keys[i] = group_key(hints->generation - i % 2, addrs[first + i / 2]);
		meta_get(hints->meta, keys, values, 2 * some);
		for (size_t i = 0; i < 2 * some; i++) {
			if (values[i].len && !lists[first + i / 2].len)
				buf_put(&lists[first + i / 2], values[i].data, values[i].len);
			buf_free(&values[i]);
		}
	}
}

void copy_hints_put(struct copy_hints *hints, struct block_addr addr, struct buf *fresh,
		    const struct buf *older)
{
	struct reader in = reader_of(older->data, older->len);
	struct copy_hint hint;

	while (fresh->len < LIST_BYTES_MAX && copy_hint_next(&in, &hint))
		copy_hint_encode(fresh, &hint);
	meta_put(hints->meta, group_key(hints->generation, addr), fresh->data, fresh->len);
	hints->generation_bytes += fresh->len + sizeof(struct meta_key);
}

void copy_hints_end_puts(struct copy_hints *hints)
{
	AUTO_BUF struct buf state = { 0 };

	if (hints->generation_bytes > hints->disk_budget) {
		meta_delete_range(hints->meta, generation_key(1), generation_key(hints->generation++));
		hints->generation_bytes = 0;
	}
	buf_put_u64(&state, hints->generation);
	buf_put_u64(&state, hints->generation_bytes);
	meta_put(hints->meta, generation_key(0), state.data, state.len);
}

void copy_hint_encode(struct buf *list, const struct copy_hint *hint)
{
	buf_put_str(list, hint->volume);
	buf_put_varint(list, hint->part);
	buf_put_varint(list, hint->taken_unix_ns);
	buf_put_varint(list, hint->leaf);
	buf_put_u16(list, hint->blocks);
}

bool copy_hint_next(struct reader *list, struct copy_hint *out)
{
	if (!list->left)
		return false;
	read_str(list, out->volume, sizeof(out->volume));
	out->part = read_varint(list);
	out->taken_unix_ns = read_varint(list);
	out->leaf = read_varint(list);
	out->blocks = read_u16(list);
	return !list->bad;
}
