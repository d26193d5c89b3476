/* Work that grows with the log is done in slices. Each test counts the most that one turn of the loop does.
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

/* Counts that only rise. */
struct tally {
	uint64_t entries_freed, segments_saved, segments_dropped, zeroes_moved;
};

static struct stage {
	struct cache cache;
	struct layers layers;
	struct log *log;
	struct layer *active;
	uint64_t entries_made;
	void (*story)(void);
	bool is_over;
	VEC(struct log_entry *) watched; /* zeroes, each with its first slot below */
	VEC(uint32_t) first_slots;
} * stage;

static struct tally tally_now(void)
{
	const struct log *log = stage->log;
	struct tally now = { 0 };

	if (!log)
		return now;
	now.entries_freed = stage->entries_made - log->live_blocks - log->zero_count;
	now.segments_saved = log->first_unsaved->number;
	now.segments_dropped = list_first(&log->segments, struct log_segment, link)->number;
	for (size_t i = 0; i < stage->watched.len; i++)
		now.zeroes_moved += stage->watched.items[i]->slot != stage->first_slots.items[i];
	return now;
}

static void open_and_play(void *arg)
{
	struct cache_config *config = arg;
	struct layer *root;
	struct err err;

	if (cache_open(config, &stage->cache, &err) < 0 || cache_start(&stage->cache, &err) < 0)
		abort();
	stage->log = stage->cache.log;
	stage->layers.cache = &stage->cache;
	layers_init(&stage->layers);
	log_reserve(stage->log, NULL);
	root = layer_new_root(&stage->layers, &(struct map_root){ 0 });
	stage->active = layer_new_active(&stage->layers, root, 0);
	layer_decref(&stage->layers, root);
	stage->story();
	while (stage->log->reclaiming)
		fiber_sleep(NS_PER_MS);
	cache_settle(&stage->cache);
	stage->is_over = true;
}

/* A cache is never freed, so the stage is kept. Returns the most that any one turn did. */
static struct tally play(uint32_t segment_blocks, void (*story)(void))
{
	struct disk_config file = { temp_path("cache"), CACHE_BYTES };
	struct cache_config config = { .size_bytes = CACHE_BYTES, .segment_blocks = segment_blocks };
	struct tally most = { 0 };
	struct err err;

	stage = rig_keep(NEW(struct stage));
	stage->story = story;
	if (loop_new(&stage->layers.loop, &err) < 0 ||
	    meta_open(stage->layers.loop, temp_path("meta"), &config.meta, &err) < 0 ||
	    disk_open(stage->layers.loop, &file, &config.disk, &err) < 0)
		rig_fail("%s", err.text);
	fiber_start(stage->layers.loop, open_and_play, &config);
	for (struct tally before = { 0 }, now; !stage->is_over; before = now) {
		loop_turn(stage->layers.loop, NS_PER_S);
		now = tally_now();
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

	log_reserve(stage->log, NULL);
	entry = log_append_zero(stage->log, stage->active->stream, block * BLOCK_SECTORS,
				count * BLOCK_SECTORS);
	stage->entries_made++;
	layer_apply(&stage->layers, stage->active, entry);
	return entry;
}

static void write_blocks(uint64_t count)
{
	static uint8_t data[BLOCK_BYTES];
	struct iovec iov = { data, sizeof(data) };

	for (uint64_t block = 0; block < count; block++) {
		struct iov_cursor from = iov_cursor_of(&iov, 1);

		log_reserve(stage->log, NULL);
		stage->entries_made++;
		layer_apply(&stage->layers, stage->active,
			    log_append_block(stage->log, stage->active->stream, log_next_seq(stage->log),
					     block, ALL_SECTORS, &from, 0));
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
	layer_decref(&stage->layers, stage->active);
	while (deltas_memory_bytes(&stage->layers.deltas))
		fiber_yield();
}

static void a_removed_delta_is_freed_in_slices(void)
{
	assert_in_range(play(LARGE_SEGMENT_BLOCKS, remove_a_scattered_disk).entries_freed, 1, ZEROES / 8);
}

static void discard_a_scattered_disk(void)
{
	scatter_zeroes();
	zero(0, GIB / BLOCK_BYTES);
	while (stage->log->zero_count > 1)
		fiber_yield();
}

static void what_a_discard_covers_is_freed_in_slices(void)
{
	assert_in_range(play(LARGE_SEGMENT_BLOCKS, discard_a_scattered_disk).entries_freed, 1, ZEROES / 8);
}

static void reclaim_all_but_the_newest(void)
{
	stage->log->reclaim_below = stage->log->newest->number;
	log_notify(stage->log);
	while (tally_now().segments_dropped < stage->log->reclaim_below)
		fiber_sleep(NS_PER_MS);
}

static void sync_a_long_log(void)
{
	write_blocks(BLOCKS);
	log_sync(stage->log, NULL);
	while (tally_now().segments_saved + 1 < stage->log->newest->number)
		fiber_yield();
}

static void synced_segments_go_to_rocksdb_in_slices(void)
{
	assert_in_range(play(SMALL_SEGMENT_BLOCKS, sync_a_long_log).segments_saved, 1, 64);
}

static void empty_a_long_log(void)
{
	write_blocks(BLOCKS);
	layer_decref(&stage->layers, stage->active);
	reclaim_all_but_the_newest();
}

static void dead_segments_are_dropped_in_slices(void)
{
	assert_in_range(play(SMALL_SEGMENT_BLOCKS, empty_a_long_log).segments_dropped, 1, 64);
}

static void reclaim_a_segment_of_zeroes(void)
{
	for (uint64_t i = 0; i < ZEROES / 8; i++) {
		struct log_entry *entry = zero(LARGE_SEGMENT_BLOCKS + 2 * i, 1);

		vec_push(&stage->watched, entry);
		vec_push(&stage->first_slots, entry->slot);
	}
	write_blocks(LARGE_SEGMENT_BLOCKS);
	reclaim_all_but_the_newest();
}

static void reclaim_moves_zeroed_ranges_in_slices(void)
{
	assert_in_range(play(LARGE_SEGMENT_BLOCKS, reclaim_a_segment_of_zeroes).zeroes_moved, 1, 1024);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(a_removed_delta_is_freed_in_slices),
		rig_test(what_a_discard_covers_is_freed_in_slices),
		rig_test(synced_segments_go_to_rocksdb_in_slices),
		rig_test(dead_segments_are_dropped_in_slices),
		rig_test(reclaim_moves_zeroed_ranges_in_slices),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
