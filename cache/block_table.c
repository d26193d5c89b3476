/*
 * A slot costs nine bytes, for its checksum and its state. Addresses are kept by the extent: blocks with
 * consecutive addresses in consecutive slots. An extent is of one of two kinds, each with its own hash table.
 * A "run" stays within an aligned group of 32 addresses, and is hashed by that group. A "single" has one
 * block, and is hashed by its address. So a lookup tries two chains, both short however the blocks are
 * scattered.
 *
 * Removing a block only marks its slot, so an extent is never split. The extents of a segment are allocated
 * in chunks, and are freed together when the segment is cleared.
 *
 * Other threads read without a lock. All that they read is atomic, and stays mapped for good. An extent, and
 * the checksums of its slots, do not change while it can be reached, except that a run may grow. Before
 * either is reused, the extent is unlinked and then the table's generation is raised. So a lookup that sees
 * the same generation before and after has read a true pair of address and checksum. A chain that is split
 * under a reader only makes it miss.
 */
#include "cache/block_table.h"

#include <stdatomic.h>

#include "base/check.h"
#include "base/lazy_array.h"
#include "base/table.h"

/* A plain read of an atomic costs nothing extra, but a plain assignment would be a full barrier. */
#define PUBLISH(field, value) atomic_store_explicit(&(field), value, memory_order_release)

enum {
	/* Larger groups would make fewer runs of data in order, but longer chains of the rest. */
	GROUP_BLOCKS = 32,
	/* Fewer blocks than this become singles, so that a group's chain has five runs at most. */
	RUN_BLOCKS_MIN = 8,
	NEIGHBOURS = 16,      /* chains in one 64-byte cache line */
	LINE_SLOTS = 7,	      /* slots in one cache line */
	CHUNK_EXTENTS = 8,    /* a segment that was written in order fills two or three chunks */
	LOOKUPS_AT_ONCE = 32, /* more than the processor can wait for at once */
	/* An extent's shape is its length, with these flags. */
	SHAPE_RUN = 0x80,
	SHAPE_LINKED = 0x40, /* it is in a chain, as it is until its last block is removed */
	SHAPE_LENGTH = 0x3f
};

struct slot_line {
	_Atomic uint64_t sums[LINE_SLOTS];
	_Atomic uint8_t states[LINE_SLOTS];
};

/* An extent's id is its index among those of all chunks. Chunk 0 is unused, so that 0 can stand for none. */
struct extent {
	_Atomic uint64_t node, number; /* of its first block */
	_Atomic uint32_t slot;
	_Atomic uint32_t next; /* in its chain */
};

struct chunk {
	struct extent extents[CHUNK_EXTENTS];
	_Atomic uint8_t shapes[CHUNK_EXTENTS];
	uint32_t before; /* the segment's extent before these; in a free chunk, the next free chunk */
};

/* A hash table that grows in place, one chain at a time (linear hashing). */
struct chains {
	_Atomic uint32_t *heads;
	_Atomic uint32_t count;
};

/* What only the loop's thread needs of a table of chains. */
struct chain_sizing {
	struct lazy_array memory;
	uint64_t extents;
};

struct block_table {
	struct slot_line *lines;
	struct chunk *chunks;
	struct chains chains[2]; /* of the singles and of the runs */
	_Atomic uint64_t generation;
	uint8_t gap[64]; /* keeps the busy fields below out of the cache lines that other threads read */

	struct lazy_array line_memory, chunk_memory;
	struct chain_sizing sizing[2];
	uint32_t *last_extents; /* by place */
	uint32_t segment_blocks;
	uint32_t chunk_count, free_chunk;
};

static _Atomic uint64_t *sum_at(const struct block_table *table, uint64_t slot)
{
	return &table->lines[slot / LINE_SLOTS].sums[slot % LINE_SLOTS];
}

static _Atomic uint8_t *state_at(const struct block_table *table, uint64_t slot)
{
	return &table->lines[slot / LINE_SLOTS].states[slot % LINE_SLOTS];
}

static struct extent *extent_at(const struct block_table *table, uint32_t id)
{
	return &table->chunks[id / CHUNK_EXTENTS].extents[id % CHUNK_EXTENTS];
}

static _Atomic uint8_t *shape_at(const struct block_table *table, uint32_t id)
{
	return &table->chunks[id / CHUNK_EXTENTS].shapes[id % CHUNK_EXTENTS];
}

static uint32_t length_of(const struct block_table *table, uint32_t id)
{
	return *shape_at(table, id) & SHAPE_LENGTH;
}

static bool is_run(const struct block_table *table, uint32_t id)
{
	return *shape_at(table, id) & SHAPE_RUN;
}

static struct block_addr addr_in(const struct extent *extent, uint32_t index)
{
	return (struct block_addr){ extent->node, extent->number + index };
}

/* Returns the extent that was added to the same segment before this one, or 0. */
static uint32_t extent_before(const struct block_table *table, uint32_t id)
{
	return id % CHUNK_EXTENTS ? id - 1 : table->chunks[id / CHUNK_EXTENTS].before;
}

/* Singles that are neighbours in a pack are often read together, so their chains share a cache line. */
static inline _Atomic uint32_t *chain_of(const struct block_table *table, bool of_runs,
					 struct block_addr addr)
{
	uint64_t hash = of_runs ? hash_u64(addr.node ^ addr.number / GROUP_BLOCKS)
				: hash_u64(addr.node ^ addr.number / NEIGHBOURS) * NEIGHBOURS +
					  addr.number % NEIGHBOURS;
	uint32_t count = table->chains[of_runs].count, mask = UINT32_MAX >> __builtin_clz(count);
	uint32_t index = (uint32_t)hash & mask;

	return &table->chains[of_runs].heads[index < count ? index : index & mask >> 1];
}

/*
 * Returns the first extent from this one on in a chain that has a slot for the address, and sets *slot; or
 * returns 0. The block may have been removed from that slot.
 */
static inline uint32_t search(const struct block_table *table, bool of_runs, uint32_t id,
			      struct block_addr addr, uint64_t *slot)
{
	for (; id; id = extent_at(table, id)->next) {
		const struct extent *extent = extent_at(table, id);
		uint64_t index = addr.number - extent->number;

		if (index < (of_runs ? length_of(table, id) : 1) && extent->node == addr.node) {
			*slot = extent->slot + index;
			break;
		}
	}
	return id;
}

/* Returns the extent that holds the block and sets *slot, or returns 0. */
static inline uint32_t locate(const struct block_table *table, struct block_addr addr, uint64_t *slot)
{
	uint32_t id = *chain_of(table, true, addr);

	for (; (id = search(table, true, id, addr, slot)); id = extent_at(table, id)->next) {
		if (*state_at(table, *slot) & SLOT_VALID)
			return id;
	}
	/* A single leaves its chain when its block is removed. */
	return search(table, false, *chain_of(table, false, addr), addr, slot);
}

uint32_t block_table_find(const struct block_table *table, struct block_addr addr, uint64_t *sum)
{
	uint64_t generation = table->generation, slot = 0;

	if (!locate(table, addr, &slot))
		return 0;
	*sum = *sum_at(table, slot);
	return table->generation == generation ? (uint32_t)slot : 0;
}

/*
 * Looks for the blocks among the extents of one kind. Each step is taken for all of them
 * before the next begins, and prefetches what that one needs, so that their waits for memory overlap.
 */
static inline __attribute__((always_inline)) void search_many(const struct block_table *table, bool of_runs,
							      struct read_cache_lookup *const *lookups,
							      size_t count)
{
	_Atomic uint32_t *heads[LOOKUPS_AT_ONCE];
	uint32_t ids[LOOKUPS_AT_ONCE];

	for (size_t i = 0; i < count; i++) {
		heads[i] = chain_of(table, of_runs, lookups[i]->addr);
		__builtin_prefetch(heads[i]);
	}
	for (size_t i = 0; i < count; i++) {
		ids[i] = *heads[i];
		__builtin_prefetch(extent_at(table, ids[i]));
		__builtin_prefetch(&extent_at(table, ids[i])->next);
		if (of_runs)
			__builtin_prefetch(shape_at(table, ids[i]));
	}
	for (size_t i = 0; i < count; i++) {
		uint64_t slot = 0;

		search(table, of_runs, ids[i], lookups[i]->addr, &slot);
		__builtin_prefetch(sum_at(table, slot));
		lookups[i]->slot = (uint32_t)slot;
	}
}

static void find_some(const struct block_table *table, struct read_cache_lookup *lookups, size_t count)
{
	struct read_cache_lookup *open[LOOKUPS_AT_ONCE];
	uint64_t generation = table->generation;
	size_t open_count = 0;

	for (size_t i = 0; i < count; i++)
		open[i] = &lookups[i];
	search_many(table, true, open, count);
	for (size_t i = 0; i < count; i++) {
		open[open_count] = &lookups[i];
		open_count += !lookups[i].slot;
	}
	search_many(table, false, open, open_count);
	for (size_t i = 0; i < count; i++) {
		uint32_t slot = lookups[i].slot;

		lookups[i].sum = *sum_at(table, slot);
		if (slot && (!(*state_at(table, slot) & SLOT_VALID) || table->generation != generation))
			lookups[i].slot = block_table_find(table, lookups[i].addr, &lookups[i].sum);
	}
}

void block_table_find_many(const struct block_table *table, struct read_cache_lookup *lookups, size_t count)
{
	for (size_t done = 0; done < count; done += LOOKUPS_AT_ONCE)
		find_some(table, lookups + done, MIN(count - done, LOOKUPS_AT_ONCE));
}

void block_table_prefetch_single(const struct block_table *table, struct block_addr addr)
{
	__builtin_prefetch(chain_of(table, false, addr));
}

void block_table_use(struct block_table *table, uint32_t slot)
{
	uint8_t state = *state_at(table, slot);

	/* A plain store could undo a change that the loop's thread makes to the other bits. */
	if (state & SLOT_VALID && (state & SLOT_USES) < SLOT_USES)
		atomic_compare_exchange_strong(state_at(table, slot), &state, state + 1);
}

uint8_t block_table_state(const struct block_table *table, uint32_t slot)
{
	return *state_at(table, slot);
}

void block_table_set_state(struct block_table *table, uint32_t slot, uint8_t mask, uint8_t bits)
{
	PUBLISH(*state_at(table, slot), (*state_at(table, slot) & ~mask) | (bits & mask));
}

static void chain_push(struct block_table *table, bool of_runs, uint32_t id)
{
	struct extent *extent = extent_at(table, id);
	_Atomic uint32_t *head = chain_of(table, of_runs, addr_in(extent, 0));

	PUBLISH(extent->next, *head);
	PUBLISH(*head, id);
}

/* Adds a chain, which takes its share of the extents of one other chain. */
static void chains_grow(struct block_table *table, bool of_runs)
{
	struct chains *chains = &table->chains[of_runs];
	uint32_t count = chains->count;
	_Atomic uint32_t *head = &chains->heads[count & UINT32_MAX >> __builtin_clz(count) >> 1];
	uint32_t id = *head;

	lazy_array_use(&table->sizing[of_runs].memory, count * sizeof(*head));
	PUBLISH(*head, 0);
	PUBLISH(chains->count, count + 1);
	for (uint32_t next; id; id = next) {
		next = extent_at(table, id)->next;
		chain_push(table, of_runs, id);
	}
}

static void extent_link(struct block_table *table, uint32_t id)
{
	bool of_runs = is_run(table, id);
	struct chain_sizing *sizing = &table->sizing[of_runs];
	/* Two chains for each extent make most lookups end at the first one. */
	uint64_t wanted = MIN(2 * (sizing->extents + 1), sizing->memory.len / sizeof(uint32_t));

	sizing->extents++;
	PUBLISH(*shape_at(table, id), *shape_at(table, id) | SHAPE_LINKED);
	chain_push(table, of_runs, id);
	while (table->chains[of_runs].count < wanted)
		chains_grow(table, of_runs);
}

static void extent_unlink(struct block_table *table, uint32_t id)
{
	const struct extent *extent = extent_at(table, id);
	_Atomic uint32_t *link;

	if (!(*shape_at(table, id) & SHAPE_LINKED))
		return;
	for (link = chain_of(table, is_run(table, id), addr_in(extent, 0)); *link != id;
	     link = &extent_at(table, *link)->next)
		ASSERT(*link);
	PUBLISH(*link, extent->next);
	PUBLISH(*shape_at(table, id), *shape_at(table, id) ^ SHAPE_LINKED);
	table->sizing[is_run(table, id)].extents--;
}

static bool has_blocks(const struct block_table *table, uint32_t id)
{
	uint32_t slot = extent_at(table, id)->slot;

	/* From the end, because blocks tend to be removed in order. */
	for (uint32_t i = length_of(table, id); i--;) {
		if (*state_at(table, slot + i) & SLOT_VALID)
			return true;
	}
	return false;
}

/* Returns the id of a new last extent for the segment. */
static uint32_t extent_push(struct block_table *table, uint32_t place)
{
	uint32_t *last = &table->last_extents[place], chunk = table->free_chunk;

	if (*last && (*last + 1) % CHUNK_EXTENTS)
		return ++*last;
	if (chunk) {
		table->free_chunk = table->chunks[chunk].before;
	} else {
		chunk = ++table->chunk_count;
		ASSERT((chunk + 1) * sizeof(struct chunk) <= table->chunk_memory.len);
		lazy_array_use(&table->chunk_memory, (chunk + 1) * sizeof(struct chunk) - 1);
	}
	table->chunks[chunk].before = *last;
	return *last = chunk * CHUNK_EXTENTS;
}

/* Frees the segment's last extent. Raise the generation before anything more is added. */
static void extent_pop(struct block_table *table, uint32_t place)
{
	uint32_t id = table->last_extents[place];

	extent_unlink(table, id);
	table->last_extents[place] = extent_before(table, id);
	if (id % CHUNK_EXTENTS == 0) {
		table->chunks[id / CHUNK_EXTENTS].before = table->free_chunk;
		table->free_chunk = id / CHUNK_EXTENTS;
	}
}

static void extent_fill(struct block_table *table, uint32_t id, struct block_addr addr, uint32_t slot,
			uint32_t shape)
{
	struct extent *extent = extent_at(table, id);

	PUBLISH(extent->node, addr.node);
	PUBLISH(extent->number, addr.number);
	PUBLISH(extent->slot, slot);
	PUBLISH(*shape_at(table, id), (uint8_t)(shape & (SHAPE_RUN | SHAPE_LENGTH)));
	if (has_blocks(table, id))
		extent_link(table, id);
}

static bool is_continued_by(const struct block_table *table, uint32_t id, struct block_addr addr,
			    uint32_t slot)
{
	const struct extent *extent = extent_at(table, id);

	return is_run(table, id) && *shape_at(table, id) & SHAPE_LINKED &&
	       extent->slot + length_of(table, id) == slot &&
	       addr_equal(addr_in(extent, length_of(table, id)), addr);
}

void block_table_add(struct block_table *table, const struct read_cache_block *blocks, uint32_t count,
		     uint32_t slot)
{
	uint32_t place = slot / table->segment_blocks, last = table->last_extents[place];
	bool continues = last && is_continued_by(table, last, blocks[0].addr, slot);
	bool as_runs = continues || count >= RUN_BLOCKS_MIN;

	lazy_array_use(&table->line_memory, (slot + count - 1) / LINE_SLOTS * sizeof(struct slot_line));
	for (uint32_t i = 0; i < count; i++) {
		ASSERT(!(*state_at(table, slot + i) & SLOT_TAKEN));
		PUBLISH(*sum_at(table, slot + i), blocks[i].sum);
		PUBLISH(*state_at(table, slot + i), SLOT_VALID | SLOT_TAKEN);
	}
	for (uint32_t i = 0, length; i < count; i += length) {
		uint32_t in_group = blocks[i].addr.number % GROUP_BLOCKS;

		length = as_runs ? MIN(count - i, GROUP_BLOCKS - in_group) : 1;
		if (i == 0 && continues && in_group)
			PUBLISH(*shape_at(table, last), (uint8_t)(*shape_at(table, last) + length));
		else
			extent_fill(table, extent_push(table, place), blocks[i].addr, slot + i,
				    length | (as_runs ? SHAPE_RUN : 0));
	}
}

void block_table_remove(struct block_table *table, struct block_addr addr)
{
	uint64_t slot = 0;
	uint32_t id = locate(table, addr, &slot);

	ASSERT(id);
	PUBLISH(*state_at(table, slot), SLOT_TAKEN);
	if (!has_blocks(table, id))
		extent_unlink(table, id);
}

void block_table_clear(struct block_table *table, uint32_t place)
{
	if (!table->last_extents[place])
		return;
	for (uint32_t id; (id = table->last_extents[place]); extent_pop(table, place)) {
		for (uint32_t i = 0, slot = extent_at(table, id)->slot; i < length_of(table, id); i++)
			PUBLISH(*state_at(table, slot + i), 0);
	}
	table->generation++;
}

void block_table_list(const struct block_table *table, uint32_t place, struct read_cache_block *out)
{
	for (uint32_t id = table->last_extents[place]; id; id = extent_before(table, id)) {
		const struct extent *extent = extent_at(table, id);
		uint32_t slot = extent->slot, first = slot - place * table->segment_blocks;

		for (uint32_t i = 0; i < length_of(table, id); i++)
			out[first + i] =
				(struct read_cache_block){ addr_in(extent, i), *sum_at(table, slot + i) };
	}
}

static uint32_t extent_with(const struct block_table *table, uint32_t slot)
{
	for (uint32_t id = table->last_extents[slot / table->segment_blocks];;
	     id = extent_before(table, id)) {
		ASSERT(id);
		if (slot - extent_at(table, id)->slot < length_of(table, id))
			return id;
	}
}

struct block_addr block_table_addr_at(const struct block_table *table, uint32_t slot)
{
	const struct extent *extent = extent_at(table, extent_with(table, slot));

	return addr_in(extent, slot - extent->slot);
}

/*
 * The segment's last extent takes the place of the slot's. The parts before and after the slot are added
 * anew.
 */
void block_table_vacate(struct block_table *table, uint32_t slot)
{
	uint32_t place = slot / table->segment_blocks, id = extent_with(table, slot);
	uint32_t last = table->last_extents[place], first_slot = extent_at(table, id)->slot;
	uint32_t before = slot - first_slot, after = length_of(table, id) - before - 1;
	struct block_addr first = addr_in(extent_at(table, id), 0);

	ASSERT(!(*state_at(table, slot) & SLOT_VALID));
	extent_unlink(table, id);
	extent_pop(table, place);
	table->generation++;
	PUBLISH(*state_at(table, slot), 0);
	if (id != last)
		extent_fill(table, id, addr_in(extent_at(table, last), 0), extent_at(table, last)->slot,
			    *shape_at(table, last));
	if (before)
		extent_fill(table, extent_push(table, place), first, first_slot, before | SHAPE_RUN);
	first.number += before + 1;
	if (after)
		extent_fill(table, extent_push(table, place), first, slot + 1, after | SHAPE_RUN);
}

/* A reader that meets a half-written extent may look up to a group beyond the last slot. */
static uint64_t line_bytes(uint64_t slots)
{
	return div_round_up(slots + GROUP_BLOCKS, LINE_SLOTS) * sizeof(struct slot_line);
}

/* Extents never share a slot, and place 0 has none, which leaves chunk 0 over. */
static uint64_t chunk_bytes(uint64_t places, uint32_t segment_blocks)
{
	return places * div_round_up(segment_blocks, CHUNK_EXTENTS) * sizeof(struct chunk);
}

/* A full cache gets a chain for each single, or two for each full run. */
static uint64_t chain_bytes(uint64_t slots, bool of_runs)
{
	return MAX(of_runs ? slots / GROUP_BLOCKS * 2 : slots, NEIGHBOURS) * sizeof(uint32_t);
}

uint64_t block_table_bytes_max(uint64_t places, uint32_t segment_blocks)
{
	uint64_t slots = places * segment_blocks;

	return line_bytes(slots) + chunk_bytes(places, segment_blocks) + chain_bytes(slots, false) +
	       chain_bytes(slots, true) + places * sizeof(uint32_t);
}

uint64_t block_table_bytes(const struct block_table *table)
{
	return table->line_memory.used_bytes + table->chunk_memory.used_bytes +
	       table->sizing[false].memory.used_bytes + table->sizing[true].memory.used_bytes;
}

struct block_table *block_table_new(struct loop *loop, uint32_t places, uint32_t segment_blocks)
{
	struct block_table *table = NEW(struct block_table);
	uint64_t slots = (uint64_t)places * segment_blocks;

	table->lines = lazy_array_init(&table->line_memory, loop, line_bytes(slots));
	table->chunks = lazy_array_init(&table->chunk_memory, loop, chunk_bytes(places, segment_blocks));
	for (size_t of_runs = 0; of_runs < ARRAY_LEN(table->chains); of_runs++) {
		table->chains[of_runs].heads =
			lazy_array_init(&table->sizing[of_runs].memory, loop, chain_bytes(slots, of_runs));
		table->chains[of_runs].count = NEIGHBOURS;
	}
	table->last_extents = mem_zalloc(places, sizeof(*table->last_extents));
	table->segment_blocks = segment_blocks;
	return table;
}
