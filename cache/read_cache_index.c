/*
 * Saves the read cache's index in RocksDB, as one value for each segment, a moment after the segment changes,
 * and reads those values back. Each value has its own checksum, because readers trust the blocks' checksums
 * in it.
 */
#include <endian.h>
#include <string.h>

#include "base/check.h"
#include "base/checksum.h"
#include "cache/read_cache_state.h"

#define INDEX_MAGIC UINT32_C(0x31434b42) /* "BKC1"; the last byte is the version */
/* Many changes to a segment share one save. A crash forgets the blocks that were cached in this time. */
#define SAVE_DELAY_NS NS_PER_S
enum {
	/* Segments that are saved in one turn of the loop, which guests wait for. */
	SAVES_AT_ONCE = 32,
	/* Loading prefetches the hash chain of the slot this far ahead, so that waits for memory overlap. */
	PREFETCH_AHEAD_SLOTS = 32,
};

struct stored_slot {
	uint64_t node, number, sum;
	uint16_t index;
	uint8_t uses, pinned;
} __attribute__((packed));

static struct meta_key key_of(const struct read_cache *read_cache, uint32_t place)
{
	const struct device *device = devices_at(read_cache->devices, place);

	return device ? meta_key_of(META_DEVICE, device->id, place - device->first_place, 0)
		      : meta_key_of(META_CACHE, place, 0, 0);
}

static void save_segment(struct read_cache *read_cache, struct read_cache_segment *segment)
{
	uint32_t place = read_cache_place_of(read_cache, segment), blocks = read_cache->space->segment_blocks;
	struct meta_key key = key_of(read_cache, place);
	AUTO_BUF struct buf out = { 0 };
	AUTO_FREE struct read_cache_block *names = NULL;
	struct stored_slot *stored;

	link_remove(&segment->unsaved);
	if (segment->valid_blocks == 0) {
		meta_delete(read_cache->meta, key);
		return;
	}
	buf_put_u32(&out, INDEX_MAGIC);
	buf_put_u8(&out, (uint8_t)segment->queue);
	stored = (void *)buf_reserve(&out, segment->valid_blocks * sizeof(*stored) + sizeof(segment->life) +
						   sizeof(uint64_t));
	out.len += segment->valid_blocks * sizeof(*stored);
	names = mem_alloc(blocks * sizeof(*names));
	block_table_list(read_cache->table, place, names);
	for (uint32_t i = 0; i < blocks; i++) {
		uint8_t state = block_table_state(read_cache->table, place * blocks + i);

		if (state & SLOT_VALID)
			*stored++ = (struct stored_slot){
				htole64(names[i].addr.node), htole64(names[i].addr.number),
				htole64(names[i].sum),	     htole16((uint16_t)i),
				state & SLOT_USES,	     (state & SLOT_PIN_LASTING) != 0
			};
	}
	buf_put_u16(&out, segment->life);
	buf_put_u64(&out, checksum(out.data, out.len));
	meta_put(read_cache->meta, key, out.data, out.len);
}

static void saver_fire(struct timer *timer)
{
	struct read_cache *read_cache = container_of(timer, struct read_cache, saver);

	for (int i = 0; i < SAVES_AT_ONCE && !list_is_empty(&read_cache->unsaved); i++)
		save_segment(read_cache,
			     list_first(&read_cache->unsaved, struct read_cache_segment, unsaved));
	if (!list_is_empty(&read_cache->unsaved))
		timer_start(read_cache->space->loop, timer, 20 * NS_PER_MS);
}

void read_cache_changed(struct read_cache *read_cache, struct read_cache_segment *segment)
{
	if (link_is_listed(&segment->unsaved))
		return;
	list_push(&read_cache->unsaved, &segment->unsaved);
	read_cache->saver.fire = saver_fire;
	if (!timer_is_running(&read_cache->saver))
		timer_start(read_cache->space->loop, &read_cache->saver, SAVE_DELAY_NS);
}

void read_cache_save(struct read_cache *read_cache)
{
	list_each(segment, &read_cache->unsaved, struct read_cache_segment, unsaved)
		save_segment(read_cache, segment);
}

static struct block_addr addr_of(const struct stored_slot *stored)
{
	return (struct block_addr){ le64toh(stored->node), le64toh(stored->number) };
}

/* Adopts the first extent of the stored blocks, and returns its length. `names` is room to work in. */
static size_t load_extent(struct read_cache *read_cache, uint32_t place, const struct stored_slot *stored,
			  size_t count, struct read_cache_block *names)
{
	uint32_t blocks = read_cache->space->segment_blocks, first = le16toh(stored->index) % blocks;
	/* No renewal begins while the index is loading. */
	const uint8_t pin = SLOT_PINNED | SLOT_PIN_LASTING | SLOT_PIN_RENEWED;
	uint32_t length = 0;

	for (; length < count && le16toh(stored[length].index) % blocks == first + length; length++) {
		names[length] =
			(struct read_cache_block){ addr_of(stored + length), le64toh(stored[length].sum) };
		if (length && names[length].addr.number != names[length - 1].addr.number + 1)
			break;
	}
	if (length == 1 && count > PREFETCH_AHEAD_SLOTS)
		block_table_prefetch_single(read_cache->table, addr_of(stored + PREFETCH_AHEAD_SLOTS));
	read_cache_enter(read_cache, names, length, place * blocks + first);
	for (uint32_t i = 0, slot = place * blocks + first; i < length; i++, slot++) {
		block_table_set_state(read_cache->table, slot, SLOT_USES, stored[i].uses);
		if (stored[i].pinned && block_table_state(read_cache->table, slot) & SLOT_VALID)
			read_cache_set_pin(read_cache, slot, pin);
	}
	return length;
}

static void load_segment(struct read_cache *read_cache, uint32_t place, const struct buf *value)
{
	size_t summed = value->len - MIN(value->len, sizeof(uint64_t));
	AUTO_FREE struct read_cache_block *names = NULL;
	struct reader in = reader_of(value->data, summed), trailer = reader_of(value->data, value->len);

	read_span(&trailer, summed);
	if (read_u32(&in) != INDEX_MAGIC || read_u64(&trailer) != checksum(value->data, summed))
		return;
	read_cache->segments[place].queue = read_u8(&in) == QUEUE_MAIN ? QUEUE_MAIN : QUEUE_PROBATION;
	names = mem_alloc(read_cache->space->segment_blocks * sizeof(*names));
	for (size_t i = 0, count = in.left / sizeof(struct stored_slot); i < count;)
		i += load_extent(read_cache, place, (const struct stored_slot *)in.at + i, count - i, names);
	read_span(&in, in.left - in.left % sizeof(struct stored_slot));
	/* The first release wrote no life, which reads as 0. */
	read_cache->segments[place].life = read_u16(&in);
	link_remove(&read_cache->segments[place].unsaved);
	if (!read_cache->directory.is_whole)
		directory_add(read_cache, place);
}

size_t read_cache_read_index(struct read_cache *read_cache, const uint32_t *places, size_t count)
{
	struct meta_key keys[LOADS_AT_ONCE] = { 0 };
	struct buf values[LOADS_AT_ONCE] = { 0 };
	size_t found = 0;

	for (size_t i = 0; i < count; i++)
		keys[i] = key_of(read_cache, places[i]);
	meta_get(read_cache->meta, keys, values, count);
	for (size_t i = 0; i < count; i++) {
		load_segment(read_cache, places[i], &values[i]);
		found += values[i].len > 0;
		buf_free(&values[i]);
	}
	return found;
}

static int by_id(const void *a, const void *b)
{
	return compare_u64((*(const struct device *const *)a)->id, (*(const struct device *const *)b)->id);
}

/* While a device is left out, its id is unknown and it may come back, so no device's index is deleted. */
void read_cache_prune_index(struct read_cache *read_cache, bool of_file)
{
	const struct devices *devices = read_cache->devices;
	const struct device *sorted[DEVICES_MAX];
	struct meta_key from = meta_key_of(META_DEVICE, 0, 0, 0);

	if (of_file)
		meta_delete_range(read_cache->meta, meta_key_of(META_CACHE, 0, 0, 0),
				  meta_key_of(META_CACHE, UINT64_MAX, 0, 0));
	for (size_t i = 0; i < devices->count; i++) {
		if (devices->each[i].problem.code)
			return;
		sorted[i] = &devices->each[i];
	}
	qsort(sorted, devices->count, sizeof(struct device *), by_id);
	for (size_t i = 0; i < devices->count; i++) {
		meta_delete_range(read_cache->meta, from, key_of(read_cache, sorted[i]->first_place));
		from = key_of(read_cache, sorted[i]->end_place - 1);
	}
	meta_delete_range(read_cache->meta, from, meta_key_of(META_DEVICE, UINT64_MAX, UINT64_MAX, 0));
}
