/*
 * Keeps the read cache's index in RocksDB, one value for each segment, a moment after it changes. A
 * value has its own checksum, since it binds addresses to the checksums that vouch for the data.
 *
 * A start waits only for a bounded part of it. Until the rest has been loaded, those segments are neither
 * free nor in a queue, and their blocks are misses.
 */
#include <endian.h>
#include <string.h>

#include "base/check.h"
#include "base/checksum.h"
#include "cache/clean_state.h"

#define INDEX_MAGIC UINT32_C(0x31434b42) /* "BKC1"; the last byte is the version */
#define SAVE_DELAY_NS NS_PER_S
enum {
	SAVES_AT_ONCE = 32,
	LOADS_AT_ONCE = 32,
	FORESIGHT = 32,
	LOADS_AT_START_MAX = 8192,
	FOUND_AT_START_MAX = 256,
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

static struct block_addr addr_of(const struct stored_slot *stored)
{
	return (struct block_addr){ le64toh(stored->node), le64toh(stored->number) };
}

static void load_segment(struct clean *clean, uint32_t place, const struct buf *value)
{
	size_t summed = value->len - MIN(value->len, sizeof(uint64_t));
	uint32_t blocks = clean->space->segment_blocks;
	struct reader in = reader_of(value->data, summed), trailer = reader_of(value->data, value->len);

	read_span(&trailer, summed);
	if (read_u32(&in) != INDEX_MAGIC || read_u64(&trailer) != checksum(value->data, summed))
		return;
	clean->segments[place].queue = read_u8(&in) == QUEUE_MAIN ? QUEUE_MAIN : QUEUE_PROBATION;
	for (size_t i = 0, count = in.left / sizeof(struct stored_slot); i < count; i++) {
		const struct stored_slot *stored = (const struct stored_slot *)in.at + i;
		uint32_t slot = place * blocks + le16toh(stored->index) % blocks;

		if (i + FORESIGHT < count)
			clean_foresee_chain(clean, addr_of(stored + FORESIGHT));
		clean_adopt(clean, &(struct clean_block){ addr_of(stored), le64toh(stored->sum) }, slot);
		clean->slots[slot].uses = stored->uses & 3;
		clean_set_pin(clean, slot, stored->pinned ? PIN_SET | PIN_LASTING : 0);
	}
	link_remove(&clean->segments[place].unsaved);
}

/* Returns how many of them hold anything. */
static size_t load_places(struct clean *clean, const uint32_t *places, size_t count)
{
	struct meta_key keys[LOADS_AT_ONCE] = { 0 };
	struct buf values[LOADS_AT_ONCE] = { 0 };
	size_t found = 0;

	for (size_t i = 0; i < count; i++)
		keys[i] = meta_key_of(META_CACHE, places[i], 0, 0);
	meta_get(clean->meta, keys, values, count);
	for (size_t i = 0; i < count; i++) {
		load_segment(clean, places[i], &values[i]);
		found += values[i].len > 0;
		buf_free(&values[i]);
	}
	return found;
}

/* Segments come from the top down, and each goes in front, since low ones were filled first. */
static void take_or_free(struct clean *clean, uint32_t place)
{
	struct clean_segment *segment = &clean->segments[place];

	clean->space->written[place] = segment->valid_blocks;
	if (!segment->valid_blocks) {
		space_give(clean->space, place);
		return;
	}
	clean_enqueue(clean, place, segment->queue);
	link_remove(&segment->queued);
	list_push_front(&clean->queues[segment->queue], &segment->queued);
}

static size_t load_more(struct clean *clean, size_t count)
{
	const uint32_t *places;
	size_t found;

	count = MIN(count, clean->unloaded.len);
	places = clean->unloaded.items + clean->unloaded.len - count;
	found = load_places(clean, places, count);
	while (count--)
		take_or_free(clean, clean->unloaded.items[--clean->unloaded.len]);
	return found;
}

static void load_the_rest(void *arg)
{
	struct clean *clean = arg;
	struct clean_waiter *waiter;

	COVER("the read cache's index was loaded in the background");
	while (clean_is_loading(clean)) {
		if (ONE_TIME_IN(2))
			fiber_sleep(NS_PER_S);
		load_more(clean, ONE_TIME_IN(2) ? 1 : LOADS_AT_ONCE);
	}
	loop_defer(clean->space->loop, &clean->space_taken);
	waitq_wake(&clean->loaded);
	while ((waiter = list_pop(&clean->load_waiters, struct clean_waiter, link)))
		waiter->done(waiter);
}

bool clean_is_loading(const struct clean *clean)
{
	return clean->unloaded.len > 0;
}

void clean_await_loaded(struct clean *clean, struct clean_waiter *waiter)
{
	list_push(&clean->load_waiters, &waiter->link);
}

void clean_wait_loaded(struct clean *clean)
{
	while (clean_is_loading(clean))
		fiber_wait(&clean->loaded);
}

static void discard_index(struct clean *clean)
{
	meta_delete_range(clean->meta, meta_key_of(META_CACHE, 0, 0, 0),
			  meta_key_of(META_CACHE, UINT64_MAX, 0, 0));
	while (clean->unloaded.len)
		take_or_free(clean, clean->unloaded.items[--clean->unloaded.len]);
}

void clean_load(struct clean *clean, const bool *in_log, bool discard)
{
	VEC(uint32_t) logged = { 0 };
	size_t found = ONE_TIME_IN(3) ? FOUND_AT_START_MAX : 0;

	for (uint32_t place = 1; place < clean->space->limit; place++) {
		clean->space->written[place] = in_log[place];
		if (in_log[place])
			vec_push(&logged, place);
		else
			vec_push(&clean->unloaded, place);
	}
	if (discard)
		discard_index(clean);
	for (size_t i = 0; !discard && i < logged.len; i += LOADS_AT_ONCE)
		load_places(clean, logged.items + i, MIN(logged.len - i, LOADS_AT_ONCE));
	free(logged.items);
	for (size_t asked = 0;
	     clean_is_loading(clean) && asked < LOADS_AT_START_MAX && found < FOUND_AT_START_MAX;
	     asked += LOADS_AT_ONCE)
		found += load_more(clean, LOADS_AT_ONCE);
	if (clean_is_loading(clean))
		fiber_start(clean->space->loop, load_the_rest, clean);
}
