/*
 * Cache pins. A pin has a flag that says whether it was set in the current renewal, and a renewal ends the
 * pins without it. There are no counts, which could go wrong as blocks come and go.
 *
 * So that a renewal can begin at once, a segment's flags are cleared only when it next gets a pin. Until then
 * they belong to an earlier renewal, and do not count.
 */
#include "cache/read_cache_state.h"

enum {
	SEGMENTS_PER_TURN = 64, /* bounds how long ending a renewal holds up guests */
	USES_AFTER_A_PIN = 3	/* the most, so that an unpinned block is not evicted at once */
};

uint8_t read_cache_pin_at(const struct read_cache *read_cache, uint32_t slot)
{
	uint8_t pin = block_table_state(read_cache->table, slot) & SLOT_PIN;

	return read_cache_segment_of(read_cache, slot)->pin_renewal == read_cache->pin_renewal
		       ? pin
		       : pin & (SLOT_PINNED | SLOT_PIN_LASTING);
}

static void join_renewal(struct read_cache *read_cache, struct read_cache_segment *segment)
{
	uint32_t blocks = read_cache->space->segment_blocks,
		 first = read_cache_place_of(read_cache, segment) * blocks;

	segment->pin_renewal = read_cache->pin_renewal;
	for (uint32_t slot = first; slot < first + blocks && segment->pinned_blocks; slot++) {
		if (block_table_state(read_cache->table, slot) & SLOT_PIN_RENEWED)
			block_table_set_state(read_cache->table, slot, SLOT_PIN_RENEWED, 0);
	}
}

void read_cache_set_pin(struct read_cache *read_cache, uint32_t slot, uint8_t pin)
{
	struct read_cache_segment *segment = read_cache_segment_of(read_cache, slot);
	uint8_t before = read_cache_pin_at(read_cache, slot);

	if (pin && segment->pin_renewal != read_cache->pin_renewal)
		join_renewal(read_cache, segment);
	segment->pinned_blocks = segment->pinned_blocks + !!pin - !!before;
	read_cache->pinned_blocks = read_cache->pinned_blocks + !!pin - !!before;
	block_table_set_state(read_cache->table, slot, SLOT_PIN, pin);
	if ((pin ^ before) & SLOT_PIN_LASTING)
		read_cache_changed(read_cache, segment);
}

bool read_cache_pin(struct read_cache *read_cache, struct block_addr addr, bool lasting)
{
	const uint8_t passing = SLOT_PINNED | SLOT_PIN_RENEWED;
	uint64_t sum;
	uint32_t slot = read_cache_find(read_cache, addr, false, &sum);

	if (slot && read_cache_pin_at(read_cache, slot) != (passing | SLOT_PIN_LASTING))
		read_cache_set_pin(read_cache, slot, passing | (lasting ? SLOT_PIN_LASTING : 0));
	return slot != 0;
}

bool read_cache_is_pinned(struct read_cache *read_cache, struct block_addr addr)
{
	uint64_t sum;

	return read_cache_pin_at(read_cache, read_cache_find(read_cache, addr, false, &sum)) != 0;
}

uint64_t read_cache_pinned_bytes(const struct read_cache *read_cache)
{
	return read_cache->pinned_blocks * BLOCK_BYTES;
}

uint64_t read_cache_pinned_file_bytes(const struct read_cache *read_cache)
{
	uint64_t bytes = read_cache_pinned_bytes(read_cache);

	return bytes -
	       MIN(bytes, read_cache->devices->places * (uint64_t)space_segment_bytes(read_cache->space));
}

/*
 * Pins leave a quarter of the cache to other blocks and the log. In a small cache they leave more: the
 * superblock, the log's smallest span, the segments that are kept free for the log, and some to fill.
 */
uint64_t read_cache_pin_room_bytes(const struct read_cache *read_cache)
{
	uint32_t limit = read_cache_places(read_cache), left_over = MAX(13 + MIN(limit / 64, 32), limit / 4);

	return (limit - MIN(limit, left_over)) * (uint64_t)space_segment_bytes(read_cache->space);
}

/*
 * Adds up the log, the segments kept free for it, an open segment for each queue, the superblock, one segment
 * to spare, and the pinned blocks in segments that may be only 7/8 full.
 */
bool read_cache_pins_are_crowded(const struct read_cache *read_cache)
{
	const struct space *space = read_cache->space;

	return read_cache->pinned_blocks &&
	       space->log_segments + space_kept_for_log(space) + QUEUES + 2 +
			       read_cache->pinned_blocks * 8 / 7 / space->segment_blocks >
		       read_cache_places(read_cache);
}

void read_cache_pins_begin_renewal(struct read_cache *read_cache)
{
	read_cache->pin_renewal++;
}

static void end_stale_pins(struct read_cache *read_cache, uint32_t place)
{
	struct read_cache_segment *segment = &read_cache->segments[place];
	uint32_t blocks = read_cache->space->segment_blocks;

	for (uint32_t slot = place * blocks; slot < (place + 1) * blocks; slot++) {
		if ((read_cache_pin_at(read_cache, slot) & ~SLOT_PIN_LASTING) == SLOT_PINNED) {
			read_cache_set_pin(read_cache, slot, 0);
			block_table_set_state(read_cache->table, slot, SLOT_USES, USES_AFTER_A_PIN);
		}
	}
	if (segment->queue == QUEUE_PINNED && link_is_listed(&segment->queued) &&
	    !read_cache_is_dense_with_pins(read_cache, segment)) {
		link_remove(&segment->queued);
		read_cache->queue_len[QUEUE_PINNED]--;
		read_cache_enqueue(read_cache, place, QUEUE_MAIN);
	}
}

void read_cache_pins_end_renewal(struct read_cache *read_cache)
{
	ASSERT_ON_FIBER();
	for (uint32_t place = 1, visited = 0; place < read_cache->devices->end_place; place++) {
		if (!read_cache->segments[place].pinned_blocks &&
		    read_cache->segments[place].queue != QUEUE_PINNED)
			continue;
		end_stale_pins(read_cache, place);
		if (++visited % SEGMENTS_PER_TURN == 0)
			fiber_yield();
	}
}
