/* The read cache's table from address to slot. Its arrays cost memory only as far as they are used. */
#include "base/check.h"
#include "base/table.h"
#include "cache/clean_state.h"

enum {
	USES_MAX = 3,
	NEIGHBOURS = 16
};

/* Neighbours in a pack share a cache line of the table. */
static uint64_t addr_hash(struct block_addr addr)
{
	return hash_u64(addr.node ^ addr.number / NEIGHBOURS) * NEIGHBOURS + addr.number % NEIGHBOURS;
}

static uint32_t *chain_of(const struct clean *clean, struct block_addr addr)
{
	return &clean->chains[addr_hash(addr) & clean->chain_mask];
}

static uint16_t fingerprint(struct block_addr addr)
{
	return (uint16_t)(addr_hash(addr) >> 48 | 1);
}

void clean_remember(struct clean *clean, struct block_addr addr)
{
	clean->ghosts[addr_hash(addr) & clean->chain_mask] = fingerprint(addr);
}

bool clean_remembers(const struct clean *clean, struct block_addr addr)
{
	return clean->ghosts[addr_hash(addr) & clean->chain_mask] == fingerprint(addr);
}

void clean_foresee_chain(const struct clean *clean, struct block_addr addr)
{
	__builtin_prefetch(chain_of(clean, addr));
}

void clean_foresee_slot(const struct clean *clean, struct block_addr addr)
{
	const struct clean_slot *slot = &clean->slots[*chain_of(clean, addr)];

	__builtin_prefetch(slot);
	__builtin_prefetch(&slot->uses);
}

void clean_use(struct clean *clean, uint32_t slot)
{
	if (clean->slots[slot].uses < USES_MAX)
		clean->slots[slot].uses++;
}

uint32_t clean_find(struct clean *clean, struct block_addr addr, bool use, uint64_t *sum)
{
	const struct clean_slot *guess = &clean->slots[clean->found_slot + 1];

	/* A sequential reader mostly wants the next slot, which spares it a miss in the table. */
	for (uint32_t slot = guess->valid && addr_equal(guess->block.addr, addr) ? clean->found_slot + 1
										 : *chain_of(clean, addr);
	     slot; slot = clean->slots[slot].next) {
		struct clean_slot *found = &clean->slots[slot];

		if (!addr_equal(found->block.addr, addr))
			continue;
		if (use)
			clean_use(clean, slot);
		*sum = found->block.sum;
		clean->found_slot = slot;
		return slot;
	}
	return 0;
}

static struct clean_segment *segment_of(const struct clean *clean, uint32_t slot)
{
	return &clean->segments[slot / clean->space->segment_blocks];
}

void clean_drop_slot(struct clean *clean, uint32_t slot)
{
	struct clean_slot *dropped = &clean->slots[slot];
	uint32_t *link;

	if (!dropped->valid)
		return;
	for (link = chain_of(clean, dropped->block.addr); *link != slot; link = &clean->slots[*link].next)
		ASSERT(*link);
	*link = dropped->next;
	clean_set_pin(clean, slot, 0);
	dropped->valid = false;
	clean->valid_blocks--;
	segment_of(clean, slot)->valid_blocks--;
	clean_changed(clean, segment_of(clean, slot));
}

void clean_forget(struct clean *clean, struct block_addr addr)
{
	uint64_t sum;

	clean_drop_slot(clean, clean_find(clean, addr, false, &sum));
}

void clean_adopt(struct clean *clean, const struct clean_block *block, uint32_t slot)
{
	uint32_t *chain = chain_of(clean, block->addr);
	uint64_t sum;
	uint32_t before = clean_find(clean, block->addr, false, &sum);
	uint8_t pin = clean->slots[before].pin;

	if (slot / clean->space->segment_blocks >= clean->space->limit)
		return;
	clean_drop_slot(clean, before);
	clean_drop_slot(clean, slot);
	clean->slots[slot] = (struct clean_slot){ .block = *block, .next = *chain, .valid = true };
	*chain = slot;
	clean->top_slot = MAX(clean->top_slot, slot);
	clean_set_pin(clean, slot, pin);
	clean->valid_blocks++;
	segment_of(clean, slot)->valid_blocks++;
	clean_changed(clean, segment_of(clean, slot));
}

uint64_t clean_bytes(const struct clean *clean)
{
	return clean->valid_blocks * BLOCK_BYTES;
}

static size_t chain_count(size_t slots)
{
	size_t chains = NEIGHBOURS;

	while (chains < slots)
		chains *= 2;
	return chains;
}

/* Each chain has a head and a ghost. */
static uint64_t index_bytes(uint64_t slots, uint64_t chains)
{
	return slots * sizeof(struct clean_slot) + chains * (sizeof(uint32_t) + sizeof(uint16_t));
}

/* Slots are used from the bottom up, but chains at random. */
uint64_t clean_index_bytes(const struct clean *clean)
{
	uint64_t slots = clean->top_slot;

	return index_bytes(slots, MIN(slots * BLOCK_BYTES / sizeof(uint32_t), clean->chain_mask + 1));
}

uint64_t clean_index_bytes_max(uint64_t cache_bytes)
{
	return index_bytes(cache_bytes / BLOCK_BYTES, chain_count(cache_bytes / BLOCK_BYTES));
}

static void space_taken(struct task *task)
{
	clean_prefault_if_due(container_of(task, struct clean, space_taken));
	clean_evict_if_short(task);
}

struct clean *clean_new(struct disk *disk, struct meta *meta, struct space *space)
{
	struct clean *clean = NEW(struct clean);
	size_t slots = (size_t)space->file_segments * space->segment_blocks, chains = chain_count(slots);

	clean->disk = disk;
	clean->meta = meta;
	clean->space = space;
	clean->slots = mem_zalloc_table(slots + 1, sizeof(*clean->slots));
	clean->chains = mem_zalloc_table(chains, sizeof(*clean->chains));
	clean->ghosts = mem_zalloc(chains, sizeof(*clean->ghosts));
	clean->chain_mask = chains - 1;
	clean->segments = mem_zalloc(space->file_segments, sizeof(*clean->segments));
	clean->space_taken.run = space_taken;
	space->on_taken = &clean->space_taken;
	return clean;
}
