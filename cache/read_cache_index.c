/*
 * Saves the read cache's index in RocksDB, as one value for each segment, a moment after the segment changes.
 * Each value has its own checksum, because readers trust the blocks' checksums in it.
 *
 * A start waits only for a bounded part of the index. Until the rest has been loaded, its segments are
 * neither free nor in a queue, and their blocks are misses.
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
	/* Segments that are saved or loaded in one turn of the loop, which guests wait for. */
	SAVES_AT_ONCE = 32,
	LOADS_AT_ONCE = 32,
	/* Loading prefetches the hash chain of the slot this far ahead, so that waits for memory overlap. */
	PREFETCH_AHEAD_SLOTS = 32,
	/*
	 * A start waits until it has looked up this many segments (16 GiB), or found this many in use (512
	 * MiB).
	 */
	LOADS_AT_START_MAX = 8192,
	FOUND_AT_START_MAX = 256,
};

struct stored_slot {
	uint64_t node, number, sum;
	uint16_t index;
	uint8_t uses, pinned;
} __attribute__((packed));

static void save_segment(struct read_cache *read_cache, struct read_cache_segment *segment)
{
	uint32_t place = read_cache_place_of(read_cache, segment), blocks = read_cache->space->segment_blocks;
	struct meta_key key = meta_key_of(META_CACHE, place, 0, 0);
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
	stored = (void *)buf_reserve(&out, segment->valid_blocks * sizeof(*stored) + sizeof(uint64_t));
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

/* Adopts the extent with which the stored blocks begin, and returns its length. `names` is room to work in.
 */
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
	read_cache_adopt(read_cache, names, length, place * blocks + first);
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
	link_remove(&read_cache->segments[place].unsaved);
}

/* Loads the index of these segments, and returns how many of them had one. Waits for RocksDB. */
static size_t load_places(struct read_cache *read_cache, const uint32_t *places, size_t count)
{
	struct meta_key keys[LOADS_AT_ONCE] = { 0 };
	struct buf values[LOADS_AT_ONCE] = { 0 };
	size_t found = 0;

	for (size_t i = 0; i < count; i++)
		keys[i] = meta_key_of(META_CACHE, places[i], 0, 0);
	meta_get(read_cache->meta, keys, values, count);
	for (size_t i = 0; i < count; i++) {
		load_segment(read_cache, places[i], &values[i]);
		found += values[i].len > 0;
		buf_free(&values[i]);
	}
	return found;
}

/*
 * Segments are loaded from the top of the file down. Each goes to the front of its queue, because lower
 * segments were filled earlier and should be evicted earlier.
 */
static void take_or_free(struct read_cache *read_cache, uint32_t place)
{
	struct read_cache_segment *segment = &read_cache->segments[place];

	read_cache->space->written[place] = segment->valid_blocks;
	if (!segment->valid_blocks) {
		read_cache_release(read_cache, place);
		return;
	}
	read_cache_enqueue(read_cache, place, segment->queue);
	link_remove(&segment->queued);
	list_push_front(&read_cache->queues[segment->queue], &segment->queued);
}

static size_t load_more(struct read_cache *read_cache, size_t count)
{
	const uint32_t *places;
	size_t found;

	count = MIN(count, read_cache->unloaded.len);
	places = read_cache->unloaded.items + read_cache->unloaded.len - count;
	found = load_places(read_cache, places, count);
	while (count--)
		take_or_free(read_cache, read_cache->unloaded.items[--read_cache->unloaded.len]);
	return found;
}

static void load_the_rest(void *arg)
{
	struct read_cache *read_cache = arg;
	struct read_cache_waiter *waiter;

	COVER("the read cache's index was loaded in the background");
	while (read_cache_is_loading(read_cache)) {
		if (ONE_TIME_IN(2))
			fiber_sleep(NS_PER_S);
		load_more(read_cache, ONE_TIME_IN(2) ? 1 : LOADS_AT_ONCE);
	}
	loop_defer(read_cache->space->loop, &read_cache->space_taken);
	waitq_wake(&read_cache->loaded);
	while ((waiter = list_pop(&read_cache->load_waiters, struct read_cache_waiter, link)))
		waiter->done(waiter);
}

bool read_cache_is_loading(const struct read_cache *read_cache)
{
	return read_cache->unloaded.len > 0;
}

void read_cache_await_loaded(struct read_cache *read_cache, struct read_cache_waiter *waiter)
{
	list_push(&read_cache->load_waiters, &waiter->link);
}

void read_cache_wait_loaded(struct read_cache *read_cache)
{
	ASSERT_ON_FIBER();
	while (read_cache_is_loading(read_cache))
		fiber_wait(&read_cache->loaded);
}

static void discard_index(struct read_cache *read_cache)
{
	meta_delete_range(read_cache->meta, meta_key_of(META_CACHE, 0, 0, 0),
			  meta_key_of(META_CACHE, UINT64_MAX, 0, 0));
	while (read_cache->unloaded.len)
		take_or_free(read_cache, read_cache->unloaded.items[--read_cache->unloaded.len]);
}

void read_cache_load(struct read_cache *read_cache, const bool *in_log, bool discard)
{
	VEC(uint32_t) logged = { 0 };
	size_t found = ONE_TIME_IN(3) ? FOUND_AT_START_MAX : 0;

	for (uint32_t place = 1; place < read_cache->space->limit; place++) {
		read_cache->space->written[place] = in_log[place];
		if (in_log[place])
			vec_push(&logged, place);
		else
			vec_push(&read_cache->unloaded, place);
	}
	if (discard)
		discard_index(read_cache);
	for (size_t i = 0; !discard && i < logged.len; i += LOADS_AT_ONCE)
		load_places(read_cache, logged.items + i, MIN(logged.len - i, LOADS_AT_ONCE));
	free(logged.items);
	for (size_t asked = 0;
	     read_cache_is_loading(read_cache) && asked < LOADS_AT_START_MAX && found < FOUND_AT_START_MAX;
	     asked += LOADS_AT_ONCE)
		found += load_more(read_cache, LOADS_AT_ONCE);
	if (read_cache_is_loading(read_cache))
		fiber_start(read_cache->space->loop, load_the_rest, read_cache);
}
