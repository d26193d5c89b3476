/*
 * Keeps the read cache's index in RocksDB, one value for each segment, a moment after it changes. A
 * value has its own checksum, since it binds addresses to the checksums that vouch for the data.
 */
#include <endian.h>
#include <string.h>

#include "base/checksum.h"
#include "cache/clean_state.h"

#define INDEX_MAGIC UINT32_C(0x31434b42) /* "BKC1"; the last byte is the version */
#define SAVE_DELAY_NS NS_PER_S
enum {
	SAVES_AT_ONCE = 32,
	LOADS_AT_ONCE = 64
};

struct stored_slot {
	uint64_t node, number, sum;
	uint16_t index;
	uint8_t uses, pinned;
} __attribute__((packed));

static void save_segment(struct clean *clean, struct clean_segment *segment)
{
	uint32_t place = clean_place_of(clean, segment), blocks = clean->space->segment_blocks;
	struct meta_key key = meta_key_of(META_CACHE, place, 0, 0);
	AUTO_BUF struct buf out = { 0 };
	struct stored_slot *stored;

	link_remove(&segment->unsaved);
	if (segment->valid_blocks == 0) {
		meta_delete(clean->meta, key);
		return;
	}
	buf_put_u32(&out, INDEX_MAGIC);
	buf_put_u8(&out, (uint8_t)segment->queue);
	stored = (void *)buf_reserve(&out, segment->valid_blocks * sizeof(*stored) + sizeof(uint64_t));
	out.len += segment->valid_blocks * sizeof(*stored);
	for (uint32_t i = 0; i < blocks; i++) {
		const struct clean_slot *slot = &clean->slots[place * blocks + i];

		if (slot->valid)
			*stored++ = (struct stored_slot){ htole64(slot->block.addr.node),
							  htole64(slot->block.addr.number),
							  htole64(slot->block.sum),
							  htole16((uint16_t)i),
							  slot->uses,
							  slot->pin >= PIN_LASTING };
	}
	buf_put_u64(&out, checksum(out.data, out.len));
	meta_put(clean->meta, key, out.data, out.len);
}

static void saver_fire(struct timer *timer)
{
	struct clean *clean = container_of(timer, struct clean, saver);

	for (int i = 0; i < SAVES_AT_ONCE && !list_is_empty(&clean->unsaved); i++)
		save_segment(clean, list_first(&clean->unsaved, struct clean_segment, unsaved));
	if (!list_is_empty(&clean->unsaved))
		timer_start(clean->space->loop, timer, 20 * NS_PER_MS);
}

void clean_changed(struct clean *clean, struct clean_segment *segment)
{
	if (link_is_listed(&segment->unsaved))
		return;
	list_push(&clean->unsaved, &segment->unsaved);
	clean->saver.fire = saver_fire;
	if (!timer_is_running(&clean->saver))
		timer_start(clean->space->loop, &clean->saver, SAVE_DELAY_NS);
}

void clean_save(struct clean *clean)
{
	list_each(segment, &clean->unsaved, struct clean_segment, unsaved)
		save_segment(clean, segment);
}

static void load_segment(struct clean *clean, uint32_t place, const struct buf *value)
{
	size_t summed = value->len - MIN(value->len, sizeof(uint64_t));
	uint32_t blocks = clean->space->segment_blocks;
	struct reader in = reader_of(value->data, summed), trailer = reader_of(value->data, value->len);
	struct stored_slot stored;

	read_span(&trailer, summed);
	if (read_u32(&in) != INDEX_MAGIC || read_u64(&trailer) != checksum(value->data, summed))
		return;
	clean->segments[place].queue = read_u8(&in) == QUEUE_MAIN ? QUEUE_MAIN : QUEUE_PROBATION;
	while (in.left >= sizeof(stored)) {
		uint32_t slot;

		read_bytes(&in, &stored, sizeof(stored));
		slot = place * blocks + le16toh(stored.index) % blocks;
		clean_adopt(clean,
			    &(struct clean_block){ { le64toh(stored.node), le64toh(stored.number) },
						   le64toh(stored.sum) },
			    slot);
		clean->slots[slot].uses = stored.uses & 3;
		clean_set_pin(clean, slot, stored.pinned ? PIN_SET | PIN_LASTING : 0);
	}
	link_remove(&clean->segments[place].unsaved);
}

static void load_index(struct clean *clean)
{
	struct meta_key keys[LOADS_AT_ONCE];
	struct buf values[LOADS_AT_ONCE] = { 0 };

	for (uint32_t first = 1; first < clean->space->limit; first += LOADS_AT_ONCE) {
		uint32_t count = MIN(LOADS_AT_ONCE, clean->space->limit - first);

		for (uint32_t i = 0; i < count; i++)
			keys[i] = meta_key_of(META_CACHE, first + i, 0, 0);
		meta_get(clean->meta, keys, values, count);
		for (uint32_t i = 0; i < count; i++)
			load_segment(clean, first + i, &values[i]);
	}
	for (size_t i = 0; i < LOADS_AT_ONCE; i++)
		buf_free(&values[i]);
}

void clean_load(struct clean *clean, const bool *in_log, bool discard)
{
	struct space *space = clean->space;

	if (discard)
		meta_delete_range(clean->meta, meta_key_of(META_CACHE, 0, 0, 0),
				  meta_key_of(META_CACHE, UINT64_MAX, 0, 0));
	else
		load_index(clean);
	for (uint32_t place = space->limit - 1; place > 0; place--) {
		space->written[place] = in_log[place] || clean->segments[place].valid_blocks;
		if (!space->written[place])
			space_give(space, place);
	}
	for (uint32_t place = 1; place < space->limit; place++) {
		if (space->written[place] && !in_log[place])
			clean_enqueue(clean, place, clean->segments[place].queue);
	}
}
