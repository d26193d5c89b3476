/* The read cache's table: against a plain model, by its memory, and under readers on other threads. */
#include <pthread.h>
#include <stdatomic.h>

#include "base/poll.h"
#include "base/table.h"
#include "cache/read_cache_state.h"
#include "tests/rig/rig.h"

enum {
	SEGMENT_BLOCKS = 64,
	PLACES = 8,
	SLOTS = PLACES * SEGMENT_BLOCKS,
	ADDRESSES = 600, /* few, so that each comes back in many slots */
	READERS = 2,
	READ_AT_ONCE = 7
};

struct fixture {
	struct block_table *table;
	uint32_t slots[ADDRESSES]; /* the model: where each address is, or 0 */
	uint64_t draws;
	atomic_bool is_over;
	atomic_ulong hits, wrong_sums;
};

static struct block_table *table_new(uint32_t places, uint32_t segment_blocks)
{
	struct loop *loop;
	struct err err;

	assert_int_equal(loop_new(&loop, &err), 0);
	return rig_keep(block_table_new(loop, places, segment_blocks));
}

/* Two nodes have the same numbers. */
static struct read_cache_block block_of(uint64_t index)
{
	return (struct read_cache_block){ { 1 + index / (ADDRESSES / 2), index % (ADDRESSES / 2) },
					  hash_u64(index) };
}

static uint32_t draw(struct fixture *fixture, uint32_t below)
{
	return (uint32_t)(hash_u64(++fixture->draws) % MAX(below, 1));
}

static void remove_block(struct fixture *fixture, uint32_t index)
{
	if (fixture->slots[index])
		block_table_remove(fixture->table, block_of(index).addr);
	fixture->slots[index] = 0;
}

static void vacate(struct fixture *fixture, uint32_t slot)
{
	struct block_addr addr;

	if (block_table_state(fixture->table, slot) & SLOT_VALID) {
		addr = block_table_addr_at(fixture->table, slot);
		remove_block(fixture, (uint32_t)((addr.node - 1) * (ADDRESSES / 2) + addr.number));
	}
	if (block_table_state(fixture->table, slot) & SLOT_TAKEN)
		block_table_vacate(fixture->table, slot);
}

/* Adds an extent in one or two calls, over whatever is in its way. */
static void add_blocks(struct fixture *fixture)
{
	struct read_cache_block blocks[SEGMENT_BLOCKS];
	uint32_t first = draw(fixture, ADDRESSES),
		 slot = SEGMENT_BLOCKS + draw(fixture, SLOTS - SEGMENT_BLOCKS);
	uint32_t count = 1 + draw(fixture, draw(fixture, 2) ? 3 : SEGMENT_BLOCKS), part;

	count = MIN(MIN(count, SEGMENT_BLOCKS - slot % SEGMENT_BLOCKS),
		    ADDRESSES / 2 - first % (ADDRESSES / 2));
	for (uint32_t i = 0; i < count; i++) {
		blocks[i] = block_of(first + i);
		remove_block(fixture, first + i);
		vacate(fixture, slot + i);
	}
	part = 1 + draw(fixture, count);
	block_table_add(fixture->table, blocks, part, slot);
	if (part < count)
		block_table_add(fixture->table, blocks + part, count - part, slot + part);
	for (uint32_t i = 0; i < count; i++)
		fixture->slots[first + i] = slot + i;
}

static void change(struct fixture *fixture)
{
	uint32_t choice = draw(fixture, 10), place = 1 + draw(fixture, PLACES - 1);

	if (choice < 6) {
		add_blocks(fixture);
	} else if (choice < 9) {
		remove_block(fixture, draw(fixture, ADDRESSES));
	} else {
		block_table_clear(fixture->table, place);
		for (size_t i = 0; i < ADDRESSES; i++) {
			if (fixture->slots[i] / SEGMENT_BLOCKS == place)
				fixture->slots[i] = 0;
		}
	}
}

static void the_table_agrees_with_a_model(void)
{
	struct fixture fixture = { table_new(PLACES, SEGMENT_BLOCKS) };
	struct read_cache_block listed[SLOTS];
	struct read_cache_lookup lookups[ADDRESSES];

	for (size_t i = 0; i < ADDRESSES; i++)
		lookups[i].addr = block_of(i).addr;
	for (int round = 0; round < 3000; round++) {
		change(&fixture);
		block_table_find_many(fixture.table, lookups, ADDRESSES);
		for (uint32_t place = 1; place < PLACES; place++)
			block_table_list(fixture.table, place, listed + place * SEGMENT_BLOCKS);
		for (size_t i = 0; i < ADDRESSES; i++) {
			struct read_cache_block block = block_of(i);
			uint64_t sum = 0;
			uint32_t slot = block_table_find(fixture.table, block.addr, &sum);

			assert_int_equal(slot, fixture.slots[i]);
			assert_int_equal(lookups[i].slot, slot);
			if (slot) {
				assert_int_equal(lookups[i].sum, block.sum);
				assert_int_equal(sum, block.sum);
				assert_memory_equal(&listed[slot], &block, sizeof(block));
			}
		}
	}
}

static void *keep_looking(void *arg)
{
	struct fixture *fixture = arg;

	for (uint64_t first = 0; !fixture->is_over; first += READ_AT_ONCE) {
		struct read_cache_lookup lookups[READ_AT_ONCE];

		for (size_t i = 0; i < READ_AT_ONCE; i++)
			lookups[i].addr = block_of((first + i) % ADDRESSES).addr;
		lookups[0].slot = block_table_find(fixture->table, lookups[0].addr, &lookups[0].sum);
		block_table_find_many(fixture->table, lookups + 1, READ_AT_ONCE - 1);
		for (size_t i = 0; i < READ_AT_ONCE; i++) {
			if (!lookups[i].slot)
				continue;
			block_table_use(fixture->table, lookups[i].slot);
			fixture->hits++;
			fixture->wrong_sums += lookups[i].sum != block_of((first + i) % ADDRESSES).sum;
		}
	}
	return NULL;
}

static void another_thread_never_gets_the_wrong_checksum(void)
{
	struct fixture fixture = { table_new(PLACES, SEGMENT_BLOCKS) };
	pthread_t readers[READERS];

	for (size_t i = 0; i < READERS; i++)
		assert_int_equal(pthread_create(&readers[i], NULL, keep_looking, &fixture), 0);
	for (int round = 0; round < 100000 || fixture.hits < 100000; round++)
		change(&fixture);
	fixture.is_over = true;
	for (size_t i = 0; i < READERS; i++)
		pthread_join(readers[i], NULL);
	assert_int_equal(fixture.wrong_sums, 0);
}

/*
 * Fills a table of 256 MiB with extents of one length, with a slot between them as for a header of the log.
 */
static uint64_t bytes_per_gib(uint32_t length, uint32_t gap)
{
	const uint32_t places = 128, blocks = DEFAULT_SEGMENT_BLOCKS;
	struct block_table *table = table_new(places, blocks);
	struct read_cache_block extent[DEFAULT_SEGMENT_BLOCKS];
	uint64_t number = 0;

	for (uint32_t slot = blocks, count; slot < places * blocks; slot += count + gap) {
		count = MIN(length, blocks - slot % blocks);
		for (uint32_t i = 0; i < count; i++)
			extent[i] = (struct read_cache_block){ { 1, number++ } };
		block_table_add(table, extent, count, slot);
	}
	assert_in_range(block_table_bytes(table), 1, block_table_bytes_max(places, blocks));
	return block_table_bytes(table) * (GIB / BLOCK_BYTES) / MAX(number, 1);
}

static void refilling_a_segment_takes_no_more_memory(void)
{
	struct block_table *table = table_new(PLACES, SEGMENT_BLOCKS);
	uint64_t first_bytes = 0;

	for (uint64_t round = 0; round < ADDRESSES; round++) {
		struct read_cache_block block = block_of(round);

		block_table_add(table, &block, 1, SEGMENT_BLOCKS);
		block_table_clear(table, 1);
		first_bytes = round ? first_bytes : block_table_bytes(table);
	}
	assert_int_equal(block_table_bytes(table), first_bytes);
}

static void memory_goes_by_the_extent(void)
{
	assert_in_range(bytes_per_gib(128, 1), 2 * MIB, 28 * MIB / 10);
	assert_in_range(bytes_per_gib(16, 0), 2 * MIB, 28 * MIB / 10);
	assert_in_range(bytes_per_gib(1, 0), 2 * MIB, 10 * MIB);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(the_table_agrees_with_a_model),
		rig_test(another_thread_never_gets_the_wrong_checksum),
		rig_test(memory_goes_by_the_extent),
		rig_test(refilling_a_segment_takes_no_more_memory),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
