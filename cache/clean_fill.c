/*
 * Fills the read cache and evicts from it, a segment at a time, by S3-FIFO. Blocks of a victim that have
 * earned their place are copied to the main queue; if most have, the segment itself moves there. While
 * the cache is mostly holes, as segments from the log can be, every block counts as having earned it.
 */
#include <string.h>

#include "base/check.h"
#include "base/diag.h"
#include "cache/clean_state.h"

/* A block that was fetched ahead is used once even by a scan. */
enum {
	USES_TO_LEAVE_PROBATION = 2,
	PROBATION_SHARE = 10
};

void clean_enqueue(struct clean *clean, uint32_t place, enum clean_queue queue)
{
	clean->segments[place].queue = queue;
	list_push(&clean->queues[queue], &clean->segments[place].queued);
	clean->queue_len[queue]++;
	loop_defer(clean->space->loop, &clean->space_taken);
}

void clean_inherit(struct clean *clean, uint32_t place)
{
	if (clean->segments[place].valid_blocks)
		clean_enqueue(clean, place, QUEUE_PROBATION);
	else
		space_give(clean->space, place);
	loop_defer(clean->space->loop, clean->space->on_freed);
}

void clean_discard(struct clean *clean, struct block_addr addr)
{
	uint64_t sum;
	uint32_t slot = clean_find(clean, addr, false, &sum), place = slot / clean->space->segment_blocks;
	struct clean_segment *segment = &clean->segments[place];

	if (!slot || clean->slots[slot].pin)
		return;
	clean_drop_slot(clean, slot);
	if (segment->valid_blocks || segment->writers || !link_is_listed(&segment->queued))
		return;
	link_remove(&segment->queued);
	clean->queue_len[segment->queue]--;
	space_give(clean->space, place);
}

static void filler_seal(struct clean *clean, enum clean_queue queue)
{
	if (clean->fillers[queue].place)
		clean_enqueue(clean, clean->fillers[queue].place, queue);
	clean->fillers[queue] = (struct clean_filler){ 0 };
}

/* Writes as many of the blocks as fit in the queue's open segment, and returns how many. */
static size_t fill(struct clean *clean, enum clean_queue queue, const struct clean_block *blocks,
		   size_t count, uint8_t *data)
{
	struct clean_filler *filler = &clean->fillers[queue];
	struct clean_segment *segment;
	uint32_t slot;

	if (!filler->place)
		filler->place = space_take(clean->space);
	segment = &clean->segments[filler->place];
	slot = filler->place * clean->space->segment_blocks + filler->used;
	count = MIN(count, clean->space->segment_blocks - filler->used);
	filler->used += (uint32_t)count;
	if (filler->used == clean->space->segment_blocks)
		filler_seal(clean, queue);
	segment->writers++;
	if (disk_call(clean->disk, DISK_WRITE, data, count * BLOCK_BYTES, slot_offset(slot)) == 0) {
		for (uint32_t i = 0; i < count; i++)
			clean_adopt(clean, &blocks[i], slot + i);
	}
	segment->writers--;
	waitq_wake(&clean->space->freed);
	return count;
}

static bool can_evict(const struct clean *clean)
{
	/* A better victim than a pinned one may be among the segments that are not loaded yet. */
	if (clean_is_loading(clean))
		return clean->queue_len[QUEUE_PROBATION] || clean->queue_len[QUEUE_MAIN];
	for (size_t queue = 0; queue < QUEUES; queue++) {
		if (clean->queue_len[queue] || clean->fillers[queue].place)
			return true;
	}
	return false;
}

static bool is_short(const struct clean *clean)
{
	size_t kept = space_kept_for_log(clean->space);

	/* While the index is loading, more free segments are about to turn up. */
	return clean->space->free.len <= (clean_is_loading(clean) ? MIN(kept, SPACE_KEPT_MIN) : kept);
}

static bool is_cached(struct clean *clean, const struct clean_block *block)
{
	uint64_t sum;

	return clean_find(clean, block->addr, false, &sum);
}

bool clean_takes_unaligned(const struct clean *clean)
{
	return disk_can_peek(clean->disk);
}

void clean_insert(struct clean *clean, const struct clean_block *blocks, size_t count, uint8_t *data)
{
	for (size_t i = 0; i < count;) {
		enum clean_queue queue =
			clean_remembers(clean, blocks[i].addr) ? QUEUE_MAIN : QUEUE_PROBATION;
		size_t run = 0;

		while (i + run < count && !is_cached(clean, &blocks[i + run]))
			run++;
		if (run == 0)
			i++;
		else if (clean->fillers[queue].place || !is_short(clean))
			i += fill(clean, queue, blocks + i, run, data + i * BLOCK_BYTES);
		else if (can_evict(clean) || clean->evicting)
			fiber_wait_for(&clean->space->freed, 100 * NS_PER_MS);
		else
			return;
	}
}

static struct clean_segment *take_victim(struct clean *clean)
{
	size_t *len = clean->queue_len;
	enum clean_queue queue;

	for (queue = 0; queue < QUEUES && !len[QUEUE_PROBATION] && !len[QUEUE_MAIN]; queue++)
		filler_seal(clean, queue);
	queue = len[QUEUE_PROBATION] * PROBATION_SHARE >= len[QUEUE_PROBATION] + len[QUEUE_MAIN]
			? QUEUE_PROBATION
			: QUEUE_MAIN;
	if (!len[queue])
		queue = QUEUE_PINNED;
	len[queue]--;
	return list_pop(&clean->queues[queue], struct clean_segment, queued);
}

/* Judged by a sample from the front of the queues, which is where a victim would come from. */
static bool is_mostly_holes(const struct clean *clean)
{
	uint64_t valid = 0, blocks = 0;

	for (size_t queue = 0; queue < QUEUES; queue++) {
		size_t seen = 0;

		list_each(segment, &clean->queues[queue], struct clean_segment, queued) {
			if (seen++ == 64)
				break;
			valid += segment->valid_blocks;
			blocks += clean->space->segment_blocks;
		}
	}
	return valid * 2 < blocks &&
	       clean->valid_blocks * 2 < (uint64_t)clean->space->limit * clean->space->segment_blocks;
}

static size_t choose_keepers(struct clean *clean, const struct clean_segment *victim, bool *keep)
{
	uint32_t blocks = clean->space->segment_blocks;
	struct clean_slot *slots = &clean->slots[clean_place_of(clean, victim) * blocks];
	bool keep_all = victim->valid_blocks <= blocks / 2 && is_mostly_holes(clean);
	uint8_t needed = victim->queue == QUEUE_PROBATION ? USES_TO_LEAVE_PROBATION : 1;
	size_t count = 0;

	for (uint32_t i = 0; i < blocks; i++) {
		keep[i] = slots[i].valid && (keep_all || slots[i].uses >= needed);
		count += keep[i];
		if (slots[i].uses >= needed)
			slots[i].uses--;
	}
	return count;
}

static void rescue(struct clean *clean, uint32_t place, const bool *keep, enum clean_queue queue)
{
	uint32_t blocks = clean->space->segment_blocks;
	AUTO_FREE uint8_t *data = mem_alloc_pages(space_segment_bytes(clean->space));
	AUTO_FREE struct clean_slot *kept = mem_zalloc(blocks, sizeof(*kept));
	AUTO_FREE struct clean_block *names = mem_zalloc(blocks, sizeof(*names));
	size_t count = 0;

	COVER("the read cache rescued blocks");
	space_read_segment(clean->space, clean->disk, place, data);
	for (uint32_t i = 0; i < blocks; i++) {
		if (!keep[i] || !clean->slots[place * blocks + i].valid)
			continue;
		kept[count] = clean->slots[place * blocks + i];
		names[count] = kept[count].block;
		memmove(data + count++ * BLOCK_BYTES, data + (size_t)i * BLOCK_BYTES, BLOCK_BYTES);
	}
	/* The last free segments are the log's, whatever that costs here. */
	for (size_t done = 0; done < count && (clean->fillers[queue].place || clean->space->free.len > 3);)
		done += fill(clean, queue, names + done, count - done, data + done * BLOCK_BYTES);
	for (size_t i = 0; i < count; i++) {
		uint64_t sum;
		uint32_t slot = clean_find(clean, names[i].addr, false, &sum);

		if (slot)
			clean->slots[slot].uses = kept[i].uses;
	}
}

/* Gathers the few pinned blocks of a victim with their like. Returns whether it has none left. */
static bool shelter_pins(struct clean *clean, struct clean_segment *victim, bool *keep)
{
	uint32_t blocks = clean->space->segment_blocks, place = clean_place_of(clean, victim);

	if (victim->pinned_blocks && !clean_is_dense_with_pins(clean, victim)) {
		for (uint32_t i = 0; i < blocks; i++)
			keep[i] = clean->slots[place * blocks + i].pin;
		rescue(clean, place, keep, QUEUE_PINNED);
	}
	return victim->pinned_blocks == 0;
}

static void evict_one(struct clean *clean, bool *keep, bool may_spare)
{
	struct clean_segment *victim = take_victim(clean);
	uint32_t blocks = clean->space->segment_blocks, place = clean_place_of(clean, victim);
	size_t keepers;

	while (victim->writers)
		fiber_wait(&clean->space->freed);
	if (victim->queue != QUEUE_PINNED && !shelter_pins(clean, victim, keep)) {
		clean_enqueue(clean, place, QUEUE_PINNED);
		return;
	}
	keepers = may_spare && victim->queue != QUEUE_PINNED ? choose_keepers(clean, victim, keep) : 0;
	if (keepers > blocks / 2) {
		clean_enqueue(clean, place, QUEUE_MAIN);
		return;
	}
	if (keepers)
		rescue(clean, place, keep, QUEUE_MAIN);
	if (victim->pinned_blocks && victim->queue != QUEUE_PINNED) {
		clean_enqueue(clean, place, victim->queue);
		return;
	}
	if (victim->pinned_blocks)
		diag_warn(
			"the log needs room, so %u pinned blocks leave the read cache; warm them again later",
			victim->pinned_blocks);
	for (uint32_t slot = place * blocks; slot < (place + 1) * blocks && victim->valid_blocks; slot++) {
		if (clean->slots[slot].valid && victim->queue == QUEUE_PROBATION)
			clean_remember(clean, clean->slots[slot].block.addr);
		clean_drop_slot(clean, slot);
	}
	COVER("the read cache evicted");
	space_give(clean->space, place);
}

/* Readers can keep every block hot, so after a few laps without gain the next victim goes regardless. */
static void evict(void *arg)
{
	struct clean *clean = arg;
	AUTO_FREE bool *keep = mem_zalloc(clean->space->segment_blocks, sizeof(bool));

	for (size_t turns = 1; is_short(clean) && can_evict(clean); turns++) {
		size_t free_before = clean->space->free.len;

		evict_one(clean, keep,
			  turns <= 4 * (clean->queue_len[QUEUE_PROBATION] + clean->queue_len[QUEUE_MAIN]));
		if (clean->space->free.len > free_before)
			turns = 0;
		if (turns % 64 == 63)
			fiber_yield();
	}
	clean->evicting = false;
}

void clean_evict_if_short(struct task *task)
{
	struct clean *clean = container_of(task, struct clean, space_taken);

	if (clean->evicting || !is_short(clean) || !can_evict(clean))
		return;
	clean->evicting = true;
	fiber_start(clean->space->loop, evict, clean);
}
