/*
 * Finds, adds and drops the read cache's blocks. block_table.c says where each block is, and this file keeps
 * the segments' counts and the pins in step with it.
 */
#include "base/check.h"
#include "base/table.h"
#include "cache/read_cache_state.h"

enum {
	/* Blocks are fetched by the frame, so one ghost stands for this many neighbouring addresses. */
	GHOST_BLOCKS = 16,
	/* A ghost lasts until another takes its entry: about as long as it takes to fill the cache twice. */
	SLOTS_PER_GHOST = GHOST_BLOCKS / 2,
	/* Blocks that are adopted in one step, which bounds an array on the stack. */
	EXTENT_BLOCKS_MAX = 512
};

static uint64_t ghost_hash(struct block_addr addr)
{
	return hash_u64(addr.node ^ addr.number / GHOST_BLOCKS);
}

static uint16_t *ghost_of(const struct read_cache *read_cache, struct block_addr addr)
{
	return &read_cache->ghosts[(uint32_t)ghost_hash(addr) % read_cache->ghost_count];
}

static uint16_t fingerprint(struct block_addr addr)
{
	return (uint16_t)(ghost_hash(addr) >> 48 | 1);
}

void read_cache_add_ghost(struct read_cache *read_cache, struct block_addr addr)
{
	read_cache->has_ghosts = true;
	*ghost_of(read_cache, addr) = fingerprint(addr);
}

bool read_cache_has_ghost(const struct read_cache *read_cache, struct block_addr addr)
{
	return read_cache->has_ghosts && *ghost_of(read_cache, addr) == fingerprint(addr);
}

void read_cache_find_many(struct read_cache *read_cache, struct read_cache_lookup *lookups, size_t count)
{
	block_table_find_many(read_cache->table, lookups, count);
}

void read_cache_use(struct read_cache *read_cache, uint32_t slot)
{
	block_table_use(read_cache->table, slot);
}

uint32_t read_cache_find(struct read_cache *read_cache, struct block_addr addr, bool use, uint64_t *sum)
{
	uint32_t slot = block_table_find(read_cache->table, addr, sum);

	if (slot && use)
		block_table_use(read_cache->table, slot);
	return slot;
}

static void drop(struct read_cache *read_cache, struct block_addr addr, uint32_t slot)
{
	struct read_cache_segment *segment = read_cache_segment_of(read_cache, slot);

	ASSERT(segment->valid_blocks > 0);
	read_cache_set_pin(read_cache, slot, 0);
	block_table_remove(read_cache->table, addr);
	read_cache->valid_blocks--;
	segment->valid_blocks--;
	read_cache_changed(read_cache, segment);
}

void read_cache_drop_slot(struct read_cache *read_cache, uint32_t slot)
{
	if (block_table_state(read_cache->table, slot) & SLOT_VALID)
		drop(read_cache, block_table_addr_at(read_cache->table, slot), slot);
}

void read_cache_drop_segment(struct read_cache *read_cache, uint32_t place)
{
	struct read_cache_segment *segment = &read_cache->segments[place];

	block_table_clear(read_cache->table, place);
	if (!segment->valid_blocks)
		return;
	read_cache->valid_blocks -= segment->valid_blocks;
	read_cache->pinned_blocks -= segment->pinned_blocks;
	segment->valid_blocks = segment->pinned_blocks = 0;
	read_cache_changed(read_cache, segment);
}

void read_cache_forget(struct read_cache *read_cache, struct block_addr addr)
{
	uint64_t sum;
	uint32_t slot = read_cache_find(read_cache, addr, false, &sum);

	ASSERT_ON_LOOP(read_cache->space->loop);
	if (slot)
		drop(read_cache, addr, slot);
}

/* The blocks have consecutive addresses, and their slots are in one segment. */
static void adopt_extent(struct read_cache *read_cache, const struct read_cache_block *blocks, uint32_t count,
			 uint32_t slot)
{
	struct read_cache_segment *segment = read_cache_segment_of(read_cache, slot);
	uint8_t pins[EXTENT_BLOCKS_MAX];

	for (uint32_t i = 0; i < count; i++) {
		uint64_t sum;
		uint32_t before = read_cache_find(read_cache, blocks[i].addr, false, &sum);

		pins[i] = before ? read_cache_pin_at(read_cache, before) : 0;
		if (before)
			drop(read_cache, blocks[i].addr, before);
	}
	for (uint32_t i = 0; i < count; i++) {
		if (!(block_table_state(read_cache->table, slot + i) & SLOT_TAKEN))
			continue;
		COVER("a slot of the read cache got another address");
		read_cache_drop_slot(read_cache, slot + i);
		block_table_vacate(read_cache->table, slot + i);
	}
	block_table_add(read_cache->table, blocks, count, slot);
	for (uint32_t i = 0; i < count; i++) {
		if (pins[i])
			read_cache_set_pin(read_cache, slot + i, pins[i]);
	}
	if (!segment->valid_blocks)
		segment->life = (uint16_t)hash_u64(blocks->addr.node ^ blocks->addr.number);
	read_cache->valid_blocks += count;
	segment->valid_blocks += count;
	read_cache_changed(read_cache, segment);
}

/* The end of the file may be about to be cut off, and a device may have been lost since a write began. */
static bool can_hold_blocks(const struct read_cache *read_cache, uint32_t place)
{
	const struct device *device = devices_at(read_cache->devices, place);

	return device ? !device->problem.code : place < read_cache->space->limit;
}

void read_cache_enter(struct read_cache *read_cache, const struct read_cache_block *blocks, size_t count,
		      uint32_t slot)
{
	uint32_t segment_blocks = read_cache->space->segment_blocks;

	ASSERT_ON_LOOP(read_cache->space->loop);
	for (uint32_t length; count; blocks += length, count -= length, slot += length) {
		size_t length_max =
			MIN(MIN(count, EXTENT_BLOCKS_MAX), segment_blocks - slot % segment_blocks);

		for (length = 1; length < length_max && blocks[length].addr.node == blocks->addr.node &&
				 blocks[length].addr.number == blocks->addr.number + length;)
			length++;
		if (can_hold_blocks(read_cache, slot / segment_blocks))
			adopt_extent(read_cache, blocks, length, slot);
	}
}

void read_cache_adopt(struct read_cache *read_cache, const struct read_cache_block *blocks, size_t count,
		      uint32_t slot)
{
	uint32_t segment_blocks = read_cache->space->segment_blocks;

	read_cache_enter(read_cache, blocks, count, slot);
	for (uint32_t place = slot / segment_blocks; count && place <= (slot + count - 1) / segment_blocks;
	     place++)
		directory_add(read_cache, place);
}

/* The emptied segments stay in their queues, from which eviction takes them in time. */
static void drop_lost_blocks(void *arg)
{
	struct read_cache *read_cache = arg;
	const struct devices *devices = read_cache->devices;

	for (uint32_t place = read_cache->space->file_segments; place < devices->end_place; place++) {
		if (!can_hold_blocks(read_cache, place))
			read_cache_drop_segment(read_cache, place);
		if (place % LOADS_AT_ONCE == 0)
			fiber_yield();
	}
}

void read_cache_count_error(struct read_cache *read_cache, uint32_t slot, int rc)
{
	struct device *device = devices_at(read_cache->devices, slot / read_cache->space->segment_blocks);

	if (!device || !devices_count_error(read_cache->devices, device, rc))
		return;
	for (enum read_cache_queue queue = 0; queue < QUEUES; queue++)
		read_cache_seal_filler(read_cache, queue);
	fiber_start(read_cache->space->loop, drop_lost_blocks, read_cache);
	loop_defer(read_cache->space->loop, &read_cache->space_taken);
}

uint64_t read_cache_bytes(const struct read_cache *read_cache)
{
	return read_cache->valid_blocks * BLOCK_BYTES;
}

uint64_t read_cache_index_bytes(const struct read_cache *read_cache)
{
	uint64_t used_places =
		read_cache_places(read_cache) - read_cache->space->free.len - read_cache->devices->free;

	return block_table_bytes(read_cache->table) + used_places * sizeof(*read_cache->segments) +
	       (read_cache->has_ghosts ? read_cache->ghost_count * sizeof(*read_cache->ghosts) : 0);
}

uint64_t read_cache_index_bytes_max(uint64_t cache_bytes)
{
	uint64_t places = cache_bytes / BLOCK_BYTES / DEFAULT_SEGMENT_BLOCKS;

	return block_table_bytes_max(places, DEFAULT_SEGMENT_BLOCKS) +
	       places * (sizeof(struct read_cache_segment) +
			 DEFAULT_SEGMENT_BLOCKS / SLOTS_PER_GHOST * sizeof(uint16_t));
}

struct read_cache *read_cache_new(struct disk *disk, struct meta *meta, struct space *space,
				  struct devices *devices)
{
	struct read_cache *read_cache = NEW(struct read_cache);

	read_cache->disks = devices_disks(devices, disk, NULL);
	read_cache->devices = devices;
	read_cache->meta = meta;
	read_cache->space = space;
	read_cache->table = block_table_new(space->loop, devices->end_place, space->segment_blocks);
	read_cache->ghost_count = read_cache_places(read_cache) * space->segment_blocks / SLOTS_PER_GHOST;
	read_cache->ghosts = mem_zalloc(read_cache->ghost_count, sizeof(*read_cache->ghosts));
	read_cache->segments = mem_zalloc(devices->end_place, sizeof(*read_cache->segments));
	read_cache->loader.is_unloaded = mem_zalloc(devices->end_place, sizeof(bool));
	read_cache->space_taken.run = read_cache_evict_if_short;
	space->on_taken = &read_cache->space_taken;
	return read_cache;
}
