/* Pins are set by marking and ended by sweeping, so no count can go wrong when blocks come and go. */
#include "cache/clean_state.h"

enum {
	SEGMENTS_PER_TURN = 64,
	USES_AFTER_A_PIN = 3
};

void clean_set_pin(struct clean *clean, uint32_t slot, uint8_t pin)
{
	struct clean_segment *segment = &clean->segments[slot / clean->space->segment_blocks];
	uint8_t before = clean->slots[slot].pin;

	segment->pinned_blocks = segment->pinned_blocks + !!pin - !!before;
	clean->pinned_blocks = clean->pinned_blocks + !!pin - !!before;
	clean->slots[slot].pin = pin;
	if ((pin ^ before) & PIN_LASTING)
		clean_changed(clean, segment);
}

static uint8_t present_pin(const struct clean *clean)
{
	return (uint8_t)(PIN_SET | clean->pin_round % PIN_SET);
}

bool clean_pin(struct clean *clean, struct block_addr addr, bool lasting)
{
	uint64_t sum;
	uint32_t slot = clean_find(clean, addr, false, &sum);

	if (slot && clean->slots[slot].pin != (present_pin(clean) | PIN_LASTING))
		clean_set_pin(clean, slot, present_pin(clean) | (lasting ? PIN_LASTING : 0));
	return slot != 0;
}

bool clean_is_pinned(struct clean *clean, struct block_addr addr)
{
	uint64_t sum;

	return clean->slots[clean_find(clean, addr, false, &sum)].pin != 0;
}

uint64_t clean_pinned_bytes(const struct clean *clean)
{
	return clean->pinned_blocks * BLOCK_BYTES;
}

/* Left over: the superblock, the log's smallest span and its spare segments, and some to fill. */
uint64_t clean_pin_room_bytes(const struct clean *clean)
{
	uint32_t limit = clean->space->limit, left_over = MAX(13 + MIN(limit / 64, 32), limit / 4);

	return (limit - MIN(limit, left_over)) * (uint64_t)space_segment_bytes(clean->space);
}

bool clean_pins_are_crowded(const struct clean *clean)
{
	const struct space *space = clean->space;

	return clean->pinned_blocks && space->log_segments + space_kept_for_log(space) + QUEUES + 2 +
						       clean->pinned_blocks * 8 / 7 / space->segment_blocks >
					       space->limit;
}

void clean_pins_doubt(struct clean *clean)
{
	clean->pin_round++;
}

static void sweep_segment(struct clean *clean, uint32_t place)
{
	struct clean_segment *segment = &clean->segments[place];
	uint32_t blocks = clean->space->segment_blocks;

	for (uint32_t slot = place * blocks; slot < (place + 1) * blocks; slot++) {
		if (clean->slots[slot].pin && (clean->slots[slot].pin & ~PIN_LASTING) != present_pin(clean)) {
			clean_set_pin(clean, slot, 0);
			clean->slots[slot].uses = USES_AFTER_A_PIN;
		}
	}
	if (segment->queue == QUEUE_PINNED && link_is_listed(&segment->queued) &&
	    !clean_is_dense_with_pins(clean, segment)) {
		link_remove(&segment->queued);
		clean->queue_len[QUEUE_PINNED]--;
		clean_enqueue(clean, place, QUEUE_MAIN);
	}
}

void clean_pins_sweep(struct clean *clean)
{
	for (uint32_t place = 1, swept = 0; place < clean->space->limit; place++) {
		if (!clean->segments[place].pinned_blocks && clean->segments[place].queue != QUEUE_PINNED)
			continue;
		sweep_segment(clean, place);
		if (++swept % SEGMENTS_PER_TURN == 0)
			fiber_yield();
	}
}
