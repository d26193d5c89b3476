/*
 * Tests that work which grows with the log is done in slices. Each test runs a scenario on a real cache, and
 * checks the most work that any one turn of the loop did.
 */
#include "base/poll.h"
#include "blkd/layer/layer.h"
#include "cache/log_state.h"
#include "tests/rig/rig.h"
#include "tests/rig/temp.h"

#define CACHE_BYTES (128 * MIB)
enum {
	SMALL_SEGMENT_BLOCKS = 16,
	LARGE_SEGMENT_BLOCKS = 512,
	ZEROES = 40000,
	BLOCKS = 6000
};

/* These only rise, so the difference across a turn is that turn's work. */
struct counts {
	uint64_t entries_freed, segments_saved, segments_dropped, zeroes_moved;
};

static struct fixture {
	struct cache cache;
	struct layers layers;
	struct log *log;
	struct layer *active;
	uint64_t entries_made;
	void (*scenario)(void);
	bool is_over;
	VEC(struct log_entry *) watched; /* zeroed ranges; first_slots has where each began */
	VEC(uint32_t) first_slots;
} * fixture;

static struct counts counts_now(void)
{
	const struct log *log = fixture->log;
	struct counts now = { 0 };

	if (!log)
		return now;
	now.entries_freed = fixture->entries_made - log->live_blocks - log->zero_count;
	now.segments_saved = log->first_unsaved->number;
	now.segments_dropped = list_first(&log->segments, struct log_segment, link)->number;
	for (size_t i = 0; i < fixture->watched.len; i++)
		now.zeroes_moved += fixture->watched.items[i]->slot != fixture->first_slots.items[i];
	return now;
}

static void open_and_run(void *arg)
{
	struct cache_config *config = arg;
	struct layer *root;
	struct err err;

	if (cache_open(config, &fixture->cache, &err) < 0 || cache_start(&fixture->cache, &err) < 0)
		abort();
	fixture->log = fixture->cache.log;
	fixture->layers.cache = &fixture->cache;
	layers_init(&fixture->layers);
	log_reserve(fixture->log, NULL);
	root = layer_new_root(&fixture->layers, &(struct map_root){ 0 });
	fixture->active = layer_new_active(&fixture->layers, root, 0);
	layer_decref(&fixture->layers, root);
	fixture->scenario();
	while (fixture->log->reclaiming)
		fiber_sleep(NS_PER_MS);
	cache_settle(&fixture->cache);
	fixture->is_over = true;
}

/* Returns the most that any one turn did. A cache is never freed, so the fixture is kept until exit. */
static struct counts run_scenario(uint32_t segment_blocks, void (*scenario)(void))
{
	struct disk_config file = { temp_path("cache"), CACHE_BYTES };
	struct cache_config config = { .size_bytes = CACHE_BYTES, .segment_blocks = segment_blocks };
	struct counts most = { 0 };
	struct err err;

	fixture = rig_keep(NEW(struct fixture));
	fixture->scenario = scenario;
	if (loop_new(&fixture->layers.loop, &err) < 0 ||
	    meta_open(fixture->layers.loop, temp_path("meta"), &config.meta, &err) < 0 ||
	    disk_open(fixture->layers.loop, &file, &config.disk, &err) < 0)
		rig_fail("%s", err.text);
	fiber_start(fixture->layers.loop, open_and_run, &config);
	for (struct counts before = { 0 }, now; !fixture->is_over; before = now) {
		loop_turn(fixture->layers.loop, NS_PER_S);
		now = counts_now();
		most.entries_freed = MAX(most.entries_freed, now.entries_freed - before.entries_freed);
		most.segments_saved = MAX(most.segments_saved, now.segments_saved - before.segments_saved);
		most.segments_dropped =
			MAX(most.segments_dropped, now.segments_dropped - before.segments_dropped);
		most.zeroes_moved = MAX(most.zeroes_moved, now.zeroes_moved - before.zeroes_moved);
	}
	meta_close(config.meta);
	return most;
}

static struct log_entry *zero(uint64_t block, uint64_t count)
{
	struct log_entry *entry;

	log_reserve(fixture->log, NULL);
	entry = log_append_zero(fixture->log, fixture->active->stream, block * BLOCK_SECTORS,
				count * BLOCK_SECTORS);
	fixture->entries_made++;
	layer_apply(&fixture->layers, fixture->active, entry);
	return entry;
}

static void write_blocks(uint64_t count)
{
	static uint8_t data[BLOCK_BYTES];
	struct iovec iov = { data, sizeof(data) };

	for (uint64_t block = 0; block < count; block++) {
		struct iov_cursor from = iov_cursor_of(&iov, 1);

		log_reserve(fixture->log, NULL);
		fixture->entries_made++;
		layer_apply(&fixture->layers, fixture->active,
			    log_append_block(fixture->log, fixture->active->stream,
					     log_next_seq(fixture->log), block, ALL_SECTORS, &from, 0));
	}
}

static void scatter_zeroes(void)
{
	for (uint64_t i = 0; i < ZEROES; i++)
		zero(2 * i, 1);
}

static void remove_a_scattered_disk(void)
{
	scatter_zeroes();
	layer_decref(&fixture->layers, fixture->active);
	while (deltas_memory_bytes(&fixture->layers.deltas))
		fiber_yield();
}

static void a_removed_delta_is_freed_in_slices(void)
{
	assert_in_range(run_scenario(LARGE_SEGMENT_BLOCKS, remove_a_scattered_disk).entries_freed, 1,
			ZEROES / 8);
}

static void discard_a_scattered_disk(void)
{
	scatter_zeroes();
	zero(0, GIB / BLOCK_BYTES);
	while (fixture->log->zero_count > 1)
		fiber_yield();
}

static void what_a_discard_covers_is_freed_in_slices(void)
{
	assert_in_range(run_scenario(LARGE_SEGMENT_BLOCKS, discard_a_scattered_disk).entries_freed, 1,
			ZEROES / 8);
}

static void reclaim_all_but_the_newest(void)
{
	fixture->log->reclaim_below = fixture->log->newest->number;
	log_notify(fixture->log);
	while (counts_now().segments_dropped < fixture->log->reclaim_below)
		fiber_sleep(NS_PER_MS);
}

static void sync_a_long_log(void)
{
	write_blocks(BLOCKS);
	log_sync(fixture->log, NULL);
	while (counts_now().segments_saved + 1 < fixture->log->newest->number)
		fiber_yield();
}

static void synced_segments_go_to_rocksdb_in_slices(void)
{
	assert_in_range(run_scenario(SMALL_SEGMENT_BLOCKS, sync_a_long_log).segments_saved, 1, 64);
}

static void write_and_never_flush(void)
{
	const struct log *log = fixture->log;

	write_blocks(BLOCKS);
	while (log->end - log->synced > 16 * SMALL_SEGMENT_BLOCKS)
		fiber_sleep(NS_PER_MS);
}

static void a_log_that_nobody_flushes_is_synced_as_it_grows(void)
{
	run_scenario(SMALL_SEGMENT_BLOCKS, write_and_never_flush);
}

static void empty_a_long_log(void)
{
	write_blocks(BLOCKS);
	layer_decref(&fixture->layers, fixture->active);
	reclaim_all_but_the_newest();
}

static void dead_segments_are_dropped_in_slices(void)
{
	assert_in_range(run_scenario(SMALL_SEGMENT_BLOCKS, empty_a_long_log).segments_dropped, 1, 64);
}

static void reclaim_a_segment_of_zeroes(void)
{
	for (uint64_t i = 0; i < ZEROES / 8; i++) {
		struct log_entry *entry = zero(LARGE_SEGMENT_BLOCKS + 2 * i, 1);

		vec_push(&fixture->watched, entry);
		vec_push(&fixture->first_slots, entry->slot);
	}
	write_blocks(LARGE_SEGMENT_BLOCKS);
	reclaim_all_but_the_newest();
}

static void reclaim_moves_zeroed_ranges_in_slices(void)
{
	assert_in_range(run_scenario(LARGE_SEGMENT_BLOCKS, reclaim_a_segment_of_zeroes).zeroes_moved, 1,
			1024);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(a_removed_delta_is_freed_in_slices),
		rig_test(what_a_discard_covers_is_freed_in_slices),
		rig_test(synced_segments_go_to_rocksdb_in_slices),
		rig_test(a_log_that_nobody_flushes_is_synced_as_it_grows),
		rig_test(dead_segments_are_dropped_in_slices),
		rig_test(reclaim_moves_zeroed_ranges_in_slices),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
