/*
 * Fills the read cache and evicts from it, a segment at a time, by S3-FIFO. Eviction runs on a fiber whenever
 * free segments are short, and takes its victim from the front of a queue.
 *
 * The victim's blocks that were used enough are survivors, and are copied to the main queue. If most of its
 * blocks survive, the segment itself moves there. Segments inherited from the log can be mostly holes; while
 * the whole cache is like that, every block survives, and eviction only compacts.
 *
 * The queues run through the cache file and the devices alike. But the log can use only the file, so when it
 * needs room, a segment of the file moves to a device. Eviction then has to free a segment anywhere.
 */
#include <string.h>

#include "base/check.h"
#include "base/diag.h"
#include "cache/read_cache_state.h"

enum {
	/* One use proves nothing, because even a scan uses once a block that was fetched ahead. */
	USES_TO_LEAVE_PROBATION = 2,
	/* Victims come from probation while it has a tenth of the segments or more, as in S3-FIFO. */
	PROBATION_SHARE = 10
};

void read_cache_enqueue(struct read_cache *read_cache, uint32_t place, enum read_cache_queue queue)
{
	ASSERT(!link_is_listed(&read_cache->segments[place].queued));
	ASSERT(place >= read_cache->space->file_segments || !read_cache->space->is_free[place]);
	read_cache->segments[place].queue = queue;
	list_push(&read_cache->queues[queue], &read_cache->segments[place].queued);
	read_cache->queue_len[queue]++;
	loop_defer(read_cache->space->loop, &read_cache->space_taken);
}

void read_cache_release(struct read_cache *read_cache, uint32_t place)
{
	const struct read_cache_segment *segment = &read_cache->segments[place];

	/* The log may write here next: a stale slot would point at its data, and a late write destroy it. */
	ASSERT(!segment->valid_blocks && !segment->pinned_blocks && !segment->writers);
	ASSERT(!link_is_listed(&segment->queued));
	for (size_t queue = 0; queue < QUEUES; queue++)
		ASSERT(read_cache->fillers[queue].place != place);
	block_table_clear(read_cache->table, place);
	if (place < read_cache->space->file_segments)
		space_give(read_cache->space, place);
	else
		devices_give(read_cache->devices, place);
}

void read_cache_inherit(struct read_cache *read_cache, uint32_t place)
{
	ASSERT(!read_cache->segments[place].writers);
	if (read_cache->segments[place].valid_blocks)
		read_cache_enqueue(read_cache, place, QUEUE_PROBATION);
	else
		read_cache_release(read_cache, place);
	loop_defer(read_cache->space->loop, read_cache->space->on_freed);
}

void read_cache_discard(struct read_cache *read_cache, struct block_addr addr)
{
	uint64_t sum;
	uint32_t slot = read_cache_find(read_cache, addr, false, &sum),
		 place = slot / read_cache->space->segment_blocks;
	struct read_cache_segment *segment = &read_cache->segments[place];

	if (!slot || read_cache_pin_at(read_cache, slot))
		return;
	read_cache_forget(read_cache, addr);
	if (segment->valid_blocks || segment->writers || !link_is_listed(&segment->queued))
		return;
	link_remove(&segment->queued);
	read_cache->queue_len[segment->queue]--;
	read_cache_release(read_cache, place);
}

void read_cache_seal_filler(struct read_cache *read_cache, enum read_cache_queue queue)
{
	if (read_cache->fillers[queue].place)
		read_cache_enqueue(read_cache, read_cache->fillers[queue].place, queue);
	read_cache->fillers[queue] = (struct read_cache_filler){ 0 };
}

/*
 * Writes as many of the blocks as fit in the queue's open segment, and returns how many. Waits for the disk.
 * Their data starts `skipped` blocks into the buffers.
 */
static size_t fill(struct read_cache *read_cache, enum read_cache_queue queue,
		   const struct read_cache_block *blocks, size_t count, const struct iovec *buffers,
		   size_t skipped)
{
	struct read_cache_filler *filler = &read_cache->fillers[queue];
	struct read_cache_segment *segment;
	struct disk_spot spot;
	uint32_t slot;
	int rc;

	if (!filler->place && read_cache->devices->free) {
		filler->place = devices_take(read_cache->devices);
		space_count_reuse(read_cache->space, filler->place);
	} else if (!filler->place) {
		filler->place = space_take(read_cache->space);
	}
	segment = &read_cache->segments[filler->place];
	slot = filler->place * read_cache->space->segment_blocks + filler->used;
	count = MIN(count, read_cache->space->segment_blocks - filler->used);
	filler->used += (uint32_t)count;
	if (filler->used == read_cache->space->segment_blocks)
		read_cache_seal_filler(read_cache, queue);
	segment->writers++;
	spot = cache_disks_locate(&read_cache->disks, slot);
	rc = disk_fill_from(spot.disk, buffers, skipped * BLOCK_BYTES, count * BLOCK_BYTES, spot.offset);
	if (rc == 0)
		read_cache_adopt(read_cache, blocks, count, slot);
	else
		read_cache_count_error(read_cache, slot, rc);
	segment->writers--;
	waitq_wake(&read_cache->space->freed);
	return count;
}

static bool can_evict(const struct read_cache *read_cache)
{
	/* A better victim than a pinned one may be among the segments that are not loaded yet. */
	if (read_cache_is_loading(read_cache))
		return read_cache->queue_len[QUEUE_PROBATION] || read_cache->queue_len[QUEUE_MAIN];
	for (size_t queue = 0; queue < QUEUES; queue++) {
		if (read_cache->queue_len[queue] || read_cache->fillers[queue].place)
			return true;
	}
	return false;
}

static size_t kept_for_log(const struct read_cache *read_cache)
{
	size_t kept = space_kept_for_log(read_cache->space);

	/* While the index is loading, more free segments are about to turn up. */
	return read_cache_is_loading(read_cache) ? MIN(kept, SPACE_KEPT_MIN) : kept;
}

static bool is_file_short(const struct read_cache *read_cache)
{
	return read_cache->space->free.len <= kept_for_log(read_cache);
}

/*
 * Whether new blocks may have a free segment. With devices, they must not make the file short, since that
 * would cost a move. If it is short already, they leave a device's last free segment for that move.
 */
static bool has_room(const struct read_cache *read_cache)
{
	/* The devices' free segments may not have been loaded yet. */
	bool spares_file = read_cache->devices->places && !read_cache_is_loading(read_cache);

	return read_cache->devices->free > is_file_short(read_cache) ||
	       read_cache->space->free.len > kept_for_log(read_cache) + spares_file;
}

static bool is_short(const struct read_cache *read_cache)
{
	return is_file_short(read_cache) || !has_room(read_cache);
}

static bool is_cached(struct read_cache *read_cache, const struct read_cache_block *block)
{
	uint64_t sum;

	return read_cache_find(read_cache, block->addr, false, &sum);
}

bool read_cache_takes_unaligned(const struct read_cache *read_cache)
{
	return disk_can_peek(read_cache->disks.file);
}

void read_cache_insert(struct read_cache *read_cache, const struct read_cache_block *blocks, size_t count,
		       uint8_t *data)
{
	read_cache_insert_from(read_cache, blocks, count, &(struct iovec){ data, count * BLOCK_BYTES });
}

void read_cache_insert_from(struct read_cache *read_cache, const struct read_cache_block *blocks,
			    size_t count, const struct iovec *buffers)
{
	ASSERT_ON_FIBER();
	for (size_t i = 0; i < count;) {
		enum read_cache_queue queue =
			read_cache_has_ghost(read_cache, blocks[i].addr) ? QUEUE_MAIN : QUEUE_PROBATION;
		size_t run = 0;

		while (i + run < count && !is_cached(read_cache, &blocks[i + run]))
			run++;
		if (run == 0)
			i++;
		else if (read_cache->fillers[queue].place || has_room(read_cache))
			i += fill(read_cache, queue, blocks + i, run, buffers, i);
		else if (can_evict(read_cache) || read_cache->evicting)
			fiber_wait_for(&read_cache->space->freed, 100 * NS_PER_MS);
		else
			return;
	}
}

/* Partly filled segments are taken only if the queues are empty, and pinned segments last of all. */
static struct read_cache_segment *take_victim(struct read_cache *read_cache)
{
	size_t *len = read_cache->queue_len;
	enum read_cache_queue queue;

	for (queue = 0; queue < QUEUES && !len[QUEUE_PROBATION] && !len[QUEUE_MAIN]; queue++)
		read_cache_seal_filler(read_cache, queue);
	queue = len[QUEUE_PROBATION] * PROBATION_SHARE >= len[QUEUE_PROBATION] + len[QUEUE_MAIN]
			? QUEUE_PROBATION
			: QUEUE_MAIN;
	if (!len[queue])
		queue = QUEUE_PINNED;
	ASSERT(len[queue] > 0);
	len[queue]--;
	return list_pop(&read_cache->queues[queue], struct read_cache_segment, queued);
}

/* Whether the cache is less than half full, judged by its total and by the next 64 victims of each queue. */
static bool is_mostly_holes(const struct read_cache *read_cache)
{
	uint64_t valid = 0, blocks = 0;

	for (size_t queue = 0; queue < QUEUES; queue++) {
		size_t seen = 0;

		list_each(segment, &read_cache->queues[queue], struct read_cache_segment, queued) {
			if (seen++ == 64)
				break;
			valid += segment->valid_blocks;
			blocks += read_cache->space->segment_blocks;
		}
	}
	return valid * 2 < blocks && read_cache->valid_blocks * 2 < (uint64_t)read_cache_places(read_cache) *
									    read_cache->space->segment_blocks;
}

/* Sets keep for each block that survives, and returns their number. Surviving costs a block one use. */
static size_t choose_survivors(struct read_cache *read_cache, const struct read_cache_segment *victim,
			       bool *keep)
{
	uint32_t blocks = read_cache->space->segment_blocks;
	uint32_t first = read_cache_place_of(read_cache, victim) * blocks;
	bool keep_all = victim->valid_blocks <= blocks / 2 && is_mostly_holes(read_cache);
	uint8_t needed = victim->queue == QUEUE_PROBATION ? USES_TO_LEAVE_PROBATION : 1;
	size_t count = 0;

	for (uint32_t i = 0; i < blocks; i++) {
		uint8_t state = block_table_state(read_cache->table, first + i), uses = state & SLOT_USES;

		keep[i] = state & SLOT_VALID && (keep_all || uses >= needed);
		count += keep[i];
		if (uses >= needed)
			block_table_set_state(read_cache->table, first + i, SLOT_USES, uses - 1);
	}
	return count;
}

/* Waits for the disk. A device gets one try, because the log may be waiting and the device may be dying. */
static bool read_segment(struct read_cache *read_cache, uint32_t place, uint8_t *data)
{
	uint32_t slot = place * read_cache->space->segment_blocks;
	struct disk_spot spot = cache_disks_locate(&read_cache->disks, slot);
	int rc = 0;

	if (spot.disk == read_cache->disks.file)
		space_read_segment(read_cache->space, spot.disk, place, data);
	else
		rc = disk_call(spot.disk, DISK_READ, data, space_segment_bytes(read_cache->space),
			       spot.offset);
	if (rc < 0)
		read_cache_count_error(read_cache, slot, rc);
	return rc == 0;
}

/* Copies the blocks for which keep is set to the queue's open segment. Waits for the disk. */
static void copy_survivors(struct read_cache *read_cache, uint32_t place, const bool *keep,
			   enum read_cache_queue queue)
{
	uint32_t blocks = read_cache->space->segment_blocks;
	AUTO_FREE uint8_t *data = mem_alloc_pages(space_segment_bytes(read_cache->space));
	AUTO_FREE uint8_t *states = mem_zalloc(blocks, sizeof(*states));
	AUTO_FREE struct read_cache_block *names = mem_zalloc(blocks, sizeof(*names));
	size_t count = 0;

	COVER("the read cache rescued blocks");
	if (!read_segment(read_cache, place, data))
		return;
	block_table_list(read_cache->table, place, names);
	for (uint32_t i = 0; i < blocks; i++) {
		states[count] = block_table_state(read_cache->table, place * blocks + i);
		if (!keep[i] || !(states[count] & SLOT_VALID))
			continue;
		names[count] = names[i];
		memmove(data + count++ * BLOCK_BYTES, data + (size_t)i * BLOCK_BYTES, BLOCK_BYTES);
	}
	/*
	 * Leave three free segments, which the log needs for catalogue records, even if survivors are lost.
	 */
	for (size_t done = 0; done < count && (read_cache->fillers[queue].place ||
					       read_cache->devices->free || read_cache->space->free.len > 3);)
		done += fill(read_cache, queue, names + done, count - done,
			     &(struct iovec){ data, count * BLOCK_BYTES }, done);
	for (size_t i = 0; i < count; i++) {
		uint64_t sum;
		uint32_t slot = read_cache_find(read_cache, names[i].addr, false, &sum);

		if (slot)
			block_table_set_state(read_cache->table, slot, SLOT_USES, states[i]);
	}
}

/*
 * Copies a victim's pinned blocks to the pinned queue, unless it is dense with them. Returns whether none is
 * left.
 */
static bool relocate_pins(struct read_cache *read_cache, struct read_cache_segment *victim, bool *keep)
{
	uint32_t blocks = read_cache->space->segment_blocks, place = read_cache_place_of(read_cache, victim);

	if (victim->pinned_blocks && !read_cache_is_dense_with_pins(read_cache, victim)) {
		for (uint32_t i = 0; i < blocks; i++)
			keep[i] = read_cache_pin_at(read_cache, place * blocks + i);
		copy_survivors(read_cache, place, keep, QUEUE_PINNED);
	}
	return victim->pinned_blocks == 0;
}

static void leave_ghosts(struct read_cache *read_cache, uint32_t place)
{
	uint32_t blocks = read_cache->space->segment_blocks;
	AUTO_FREE struct read_cache_block *names = mem_zalloc(blocks, sizeof(*names));

	block_table_list(read_cache->table, place, names);
	for (uint32_t i = 0; i < blocks; i++) {
		if (block_table_state(read_cache->table, place * blocks + i) & SLOT_VALID)
			read_cache_add_ghost(read_cache, names[i].addr);
	}
}

static void evict_one(struct read_cache *read_cache, bool *keep, bool may_spare)
{
	struct read_cache_segment *victim = take_victim(read_cache);
	uint32_t blocks = read_cache->space->segment_blocks, place = read_cache_place_of(read_cache, victim);
	size_t survivors;

	while (victim->writers)
		fiber_wait(&read_cache->space->freed);
	if (victim->queue != QUEUE_PINNED && !relocate_pins(read_cache, victim, keep)) {
		read_cache_enqueue(read_cache, place, QUEUE_PINNED);
		return;
	}
	survivors =
		may_spare && victim->queue != QUEUE_PINNED ? choose_survivors(read_cache, victim, keep) : 0;
	if (survivors > blocks / 2) {
		read_cache_enqueue(read_cache, place, QUEUE_MAIN);
		return;
	}
	if (survivors)
		copy_survivors(read_cache, place, keep, QUEUE_MAIN);
	/* A block was pinned while the copying waited. */
	if (victim->pinned_blocks && victim->queue != QUEUE_PINNED) {
		read_cache_enqueue(read_cache, place, victim->queue);
		return;
	}
	if (victim->pinned_blocks)
		diag_warn(
			"the log needs room, so %u pinned blocks leave the read cache; warm them again later",
			victim->pinned_blocks);
	if (victim->queue == QUEUE_PROBATION)
		leave_ghosts(read_cache, place);
	read_cache_drop_segment(read_cache, place);
	COVER("the read cache evicted");
	read_cache_release(read_cache, place);
}

/* The file's segments take turns by place. Which one moves matters little, as its blocks are kept. */
static struct read_cache_segment *take_file_segment(struct read_cache *read_cache)
{
	for (uint32_t tries = 0; tries < read_cache->space->limit; tries++) {
		struct read_cache_segment *segment;

		read_cache->moved_place = (read_cache->moved_place + 1) % read_cache->space->limit;
		segment = &read_cache->segments[read_cache->moved_place];
		if (link_is_listed(&segment->queued)) {
			link_remove(&segment->queued);
			read_cache->queue_len[segment->queue]--;
			return segment;
		}
	}
	return NULL;
}

/* Frees a segment of the file by copying its blocks. Returns false if the read cache has none there. */
static bool move_to_device(struct read_cache *read_cache, bool *keep)
{
	struct read_cache_segment *segment = take_file_segment(read_cache);
	uint32_t place;

	if (!segment)
		return false;
	COVER("a segment moved to a cache device");
	place = read_cache_place_of(read_cache, segment);
	while (segment->writers)
		fiber_wait(&read_cache->space->freed);
	memset(keep, true, read_cache->space->segment_blocks);
	copy_survivors(read_cache, place, keep, segment->queue);
	/* The device failed, so its pinned blocks get another try. */
	if (segment->pinned_blocks) {
		read_cache_enqueue(read_cache, place, segment->queue);
		return true;
	}
	read_cache_drop_segment(read_cache, place);
	read_cache_release(read_cache, place);
	return true;
}

static size_t free_places(const struct read_cache *read_cache)
{
	return read_cache->space->free.len + read_cache->devices->free;
}

/*
 * Readers can keep every block in use, so that no victim is ever freed. Four laps of the queues would wear
 * down any idle block's uses (3 at most); after those, the next victim goes with all its blocks.
 */
static void evict(void *arg)
{
	struct read_cache *read_cache = arg;
	AUTO_FREE bool *keep = mem_zalloc(read_cache->space->segment_blocks, sizeof(bool));

	for (size_t turns = 1; is_short(read_cache) && can_evict(read_cache); turns++) {
		size_t free_before = free_places(read_cache);

		if (!is_file_short(read_cache) || !read_cache->devices->free)
			evict_one(read_cache, keep,
				  turns <= 4 * (read_cache->queue_len[QUEUE_PROBATION] +
						read_cache->queue_len[QUEUE_MAIN]));
		else if (move_to_device(read_cache, keep))
			turns--;
		else
			break;
		if (free_places(read_cache) > free_before)
			turns = 0;
		if (turns % 64 == 63)
			fiber_yield();
	}
	read_cache->evicting = false;
}

void read_cache_evict_if_short(struct task *task)
{
	struct read_cache *read_cache = container_of(task, struct read_cache, space_taken);

	if (read_cache->evicting || !is_short(read_cache) || !can_evict(read_cache))
		return;
	read_cache->evicting = true;
	fiber_start(read_cache->space->loop, evict, read_cache);
}
