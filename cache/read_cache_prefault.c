/*
 * Has a worker fault in the read cache's table before the loop uses it. The table is on huge pages, and in a
 * virtual machine whose memory is backed lazily, the first touch of one can hold up the loop for 20 ms.
 */
#include "base/slab.h"
#include "cache/read_cache_state.h"

#define SLOTS_PER_HUGE_PAGE (HUGE_PAGE_BYTES / sizeof(struct read_cache_slot))
enum {
	/* Nothing is faulted in until this many segments are in use, so that an idle node stays small. */
	SEGMENTS_MIN = 8,
	/*
	 * Chains are used at random, so once there are this many blocks for each page of chains, nearly every
	 * page is needed.
	 */
	SLOTS_PER_CHAIN_PAGE = 16
};

static void prefault_run(struct work *work)
{
	const struct read_cache *read_cache = container_of(work, struct read_cache, prefault.work);
	size_t from = read_cache->prefault.from_slot, to = read_cache->prefault.to_slot;
	size_t chain_bytes = (read_cache->chain_mask + 1) * sizeof(*read_cache->chains);
	size_t chains_at = chain_bytes / HUGE_PAGE_BYTES * SLOTS_PER_CHAIN_PAGE;

	if (from <= chains_at && chains_at < to)
		mem_prefault(read_cache->chains, chain_bytes);
	mem_prefault(read_cache->slots + from, (to - from) * sizeof(*read_cache->slots));
}

static void prefault_done(struct work *work)
{
	struct read_cache *read_cache = container_of(work, struct read_cache, prefault.work);

	read_cache->prefault.from_slot = read_cache->prefault.to_slot;
	read_cache->top_slot = MAX(read_cache->top_slot, (uint32_t)(read_cache->prefault.to_slot - 1));
}

void read_cache_prefault_if_due(struct read_cache *read_cache)
{
	const struct space *space = read_cache->space;
	struct read_cache_prefault *prefault = &read_cache->prefault;
	size_t slots = (size_t)space->limit * space->segment_blocks;
	size_t next_place = space->free.len ? *vec_last(&space->free) : 0;
	size_t wanted = MIN((next_place + 1) * space->segment_blocks + SLOTS_PER_HUGE_PAGE, slots);

	if (slots < 2 * SLOTS_PER_HUGE_PAGE || next_place < SEGMENTS_MIN || wanted <= prefault->to_slot ||
	    prefault->from_slot != prefault->to_slot)
		return;
	prefault->to_slot = MIN(wanted + SLOTS_PER_HUGE_PAGE / 4, slots);
	prefault->work = (struct work){ .run = prefault_run, .done = prefault_done };
	loop_offload(space->loop, &prefault->work, WORK_BLOCKING);
}
