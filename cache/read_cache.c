/*
 * The read cache's hash table from address to slot, chained through an array with one element for each slot.
 * The arrays are sized for the whole file, but cost memory only as far as they are touched.
 */
#include "base/check.h"
#include "base/shared.h"
#include "base/table.h"
#include "cache/read_cache_state.h"

enum {
	USES_MAX = 3,	/* as in S3-FIFO, whose counters have two bits */
	NEIGHBOURS = 16 /* chains in one 64-byte cache line */
};

/* Blocks that are neighbours in a pack are often read together, so their chains share a cache line. */
static uint64_t addr_hash(struct block_addr addr)
{
	return hash_u64(addr.node ^ addr.number / NEIGHBOURS) * NEIGHBOURS + addr.number % NEIGHBOURS;
}

static uint32_t *chain_of(const struct read_cache *read_cache, struct block_addr addr)
{
	return &read_cache->chains[addr_hash(addr) & read_cache->chain_mask];
}

static uint16_t fingerprint(struct block_addr addr)
{
	return (uint16_t)(addr_hash(addr) >> 48 | 1);
}

void read_cache_add_ghost(struct read_cache *read_cache, struct block_addr addr)
{
	read_cache->ghosts[addr_hash(addr) & read_cache->chain_mask] = fingerprint(addr);
}

bool read_cache_has_ghost(const struct read_cache *read_cache, struct block_addr addr)
{
	return read_cache->ghosts[addr_hash(addr) & read_cache->chain_mask] == fingerprint(addr);
}

void read_cache_prefetch_chain(const struct read_cache *read_cache, struct block_addr addr)
{
	__builtin_prefetch(chain_of(read_cache, addr));
}

void read_cache_prefetch_slot(const struct read_cache *read_cache, struct block_addr addr)
{
	const struct read_cache_slot *slot = &read_cache->slots[SHARED_LOAD(*chain_of(read_cache, addr))];

	__builtin_prefetch(slot);
	__builtin_prefetch(&slot->uses);
}

void read_cache_use(struct read_cache *read_cache, uint32_t slot)
{
	if (read_cache->slots[slot].uses < USES_MAX)
		read_cache->slots[slot].uses++;
}

/* A slot may be reused meanwhile, so its address is compared again after its checksum has been read. */
static bool slot_holds(const struct read_cache_slot *slot, struct block_addr addr)
{
	return SHARED_LOAD(slot->block.addr.number) == addr.number &&
	       SHARED_LOAD(slot->block.addr.node) == addr.node && SHARED_LOAD(slot->valid);
}

uint32_t read_cache_find(struct read_cache *read_cache, struct block_addr addr, bool use, uint64_t *sum)
{
	for (uint32_t slot = SHARED_LOAD(*chain_of(read_cache, addr)); slot;
	     slot = SHARED_LOAD(read_cache->slots[slot].next)) {
		struct read_cache_slot *found = &read_cache->slots[slot];

		if (!slot_holds(found, addr))
			continue;
		*sum = SHARED_LOAD(found->block.sum);
		if (!slot_holds(found, addr))
			return 0;
		if (use)
			read_cache_use(read_cache, slot);
		return slot;
	}
	return 0;
}

static struct read_cache_segment *segment_of(const struct read_cache *read_cache, uint32_t slot)
{
	return &read_cache->segments[slot / read_cache->space->segment_blocks];
}

void read_cache_drop_slot(struct read_cache *read_cache, uint32_t slot)
{
	struct read_cache_slot *dropped = &read_cache->slots[slot];
	uint32_t *link;

	if (!dropped->valid)
		return;
	for (link = chain_of(read_cache, dropped->block.addr); *link != slot;
	     link = &read_cache->slots[*link].next)
		ASSERT(*link);
	*link = dropped->next;
	read_cache_set_pin(read_cache, slot, 0);
	ASSERT(segment_of(read_cache, slot)->valid_blocks > 0);
	dropped->valid = false;
	read_cache->valid_blocks--;
	segment_of(read_cache, slot)->valid_blocks--;
	read_cache_changed(read_cache, segment_of(read_cache, slot));
}

void read_cache_forget(struct read_cache *read_cache, struct block_addr addr)
{
	uint64_t sum;

	read_cache_drop_slot(read_cache, read_cache_find(read_cache, addr, false, &sum));
}

void read_cache_adopt(struct read_cache *read_cache, const struct read_cache_block *block, uint32_t slot)
{
	uint32_t *chain = chain_of(read_cache, block->addr);
	uint64_t sum;
	uint32_t before = read_cache_find(read_cache, block->addr, false, &sum);
	uint8_t pin = read_cache->slots[before].pin;

	if (slot / read_cache->space->segment_blocks >= read_cache->space->limit)
		return;
	read_cache_drop_slot(read_cache, before);
	read_cache_drop_slot(read_cache, slot);
	read_cache->slots[slot] = (struct read_cache_slot){ .block = *block, .next = *chain, .valid = true };
	*chain = slot;
	read_cache->top_slot = MAX(read_cache->top_slot, slot);
	read_cache_set_pin(read_cache, slot, pin);
	read_cache->valid_blocks++;
	segment_of(read_cache, slot)->valid_blocks++;
	read_cache_changed(read_cache, segment_of(read_cache, slot));
}

uint64_t read_cache_bytes(const struct read_cache *read_cache)
{
	return read_cache->valid_blocks * BLOCK_BYTES;
}

static size_t chain_count(size_t slots)
{
	size_t chains = NEIGHBOURS;

	while (chains < slots)
		chains *= 2;
	return chains;
}

/* Each chain has the number of its first slot, and a ghost. */
static uint64_t index_bytes(uint64_t slots, uint64_t chains)
{
	return slots * sizeof(struct read_cache_slot) + chains * (sizeof(uint32_t) + sizeof(uint16_t));
}

/*
 * Slots are used from the bottom up. Chains are used at random, so each slot may touch another page of them.
 */
uint64_t read_cache_index_bytes(const struct read_cache *read_cache)
{
	uint64_t slots = read_cache->top_slot;

	return index_bytes(slots, MIN(slots * BLOCK_BYTES / sizeof(uint32_t), read_cache->chain_mask + 1));
}

uint64_t read_cache_index_bytes_max(uint64_t cache_bytes)
{
	return index_bytes(cache_bytes / BLOCK_BYTES, chain_count(cache_bytes / BLOCK_BYTES));
}

static void space_taken(struct task *task)
{
	read_cache_prefault_if_due(container_of(task, struct read_cache, space_taken));
	read_cache_evict_if_short(task);
}

struct read_cache *read_cache_new(struct disk *disk, struct meta *meta, struct space *space)
{
	struct read_cache *read_cache = NEW(struct read_cache);
	size_t slots = (size_t)space->file_segments * space->segment_blocks, chains = chain_count(slots);

	read_cache->disk = disk;
	read_cache->meta = meta;
	read_cache->space = space;
	read_cache->slots = mem_zalloc_table(slots + 1, sizeof(*read_cache->slots));
	read_cache->chains = mem_zalloc_table(chains, sizeof(*read_cache->chains));
	read_cache->ghosts = mem_zalloc(chains, sizeof(*read_cache->ghosts));
	read_cache->chain_mask = chains - 1;
	read_cache->segments = mem_zalloc(space->file_segments, sizeof(*read_cache->segments));
	read_cache->space_taken.run = space_taken;
	space->on_taken = &read_cache->space_taken;
	return read_cache;
}
