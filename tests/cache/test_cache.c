/*
 * Tests the real disk and RocksDB against their contracts, and the read cache's eviction and restart on top
 * of them.
 */
#include <semaphore.h>
#include <string.h>

#include "base/checksum.h"
#include "base/poll.h"
#include "cache/cache.h"
#include "cache/log_state.h"
#include "cache/read_cache_state.h"
#include "tests/cache/contract.h"
#include "tests/rig/rig.h"
#include "tests/rig/temp.h"

#define CACHE_BYTES (8 * MIB)
enum {
	SEGMENT_BLOCKS = 16,
	CACHE_BLOCKS = CACHE_BYTES / BLOCK_BYTES,
	HOT_BLOCKS = CACHE_BLOCKS / 4,
	RUN = 4,
	/* A cache with many more segments than a start loads. */
	SMALLEST_SEGMENT = 8,
	LARGE_SEGMENTS = 1024,
	LARGE_BYTES = LARGE_SEGMENTS * SMALLEST_SEGMENT * BLOCK_BYTES,
	FIRST_FILLED = 10,
	END_FILLED = 1000
};

struct fixture {
	struct loop *loop;
	struct disk *disk;
	struct meta *meta;
	struct cache cache;
	int (*check)(struct fixture *fixture, struct err *err);
	struct err err;
};

static void check_on_fiber(void *arg)
{
	struct fixture *fixture = arg;

	fixture->err.code = fixture->check(fixture, &fixture->err);
	meta_drain(fixture->meta);
	loop_stop(fixture->loop);
}

/* A cache is never freed, so the fixture is kept until exit. */
static void run(enum disk_engine engine, bool direct, int (*check)(struct fixture *fixture, struct err *err))
{
	struct fixture *fixture = rig_keep(NEW(struct fixture));
	struct disk_config config = { temp_path("cache"), CACHE_BYTES, engine, direct };

	fixture->check = check;
	if (loop_new(&fixture->loop, &fixture->err) < 0 ||
	    meta_open(fixture->loop, temp_path("meta"), &fixture->meta, &fixture->err) < 0)
		rig_fail("%s", fixture->err.text);
	if (disk_open(fixture->loop, &config, &fixture->disk, &fixture->err) < 0)
		rig_skip("this machine lacks the engine or O_DIRECT: %s", fixture->err.text);
	fiber_start(fixture->loop, check_on_fiber, fixture);
	loop_run(fixture->loop);
	meta_close(fixture->meta);
	disk_close(fixture->disk);
	if (fixture->err.code)
		rig_fail("%s", fixture->err.text);
}

static int check_disk(struct fixture *fixture, struct err *err)
{
	return disk_contract_check(fixture->disk, err);
}

static void each_engine_keeps_the_contract(void)
{
	for (int direct = 0; direct < 2; direct++) {
		run(DISK_ENGINE_URING, direct, check_disk);
		run(DISK_ENGINE_AIO, direct, check_disk);
	}
}

static int check_meta(struct fixture *fixture, struct err *err)
{
	return meta_contract_check(fixture->meta, err);
}

static void rocksdb_keeps_the_contract(void)
{
	run(DISK_ENGINE_AUTO, false, check_meta);
}

static void block_worker(void *arg)
{
	sem_wait(arg);
}

static void stall_writes(void *arg)
{
	fiber_offload(WORK_SERIAL, block_worker, arg);
}

static bool has_value(struct meta *meta, struct meta_key key)
{
	AUTO_BUF struct buf value = { 0 };

	meta_get(meta, &key, &value, 1);
	return value.len > 0;
}

static int check_stall(struct fixture *fixture, struct err *err)
{
	static const uint8_t value[MIB];
	const uint64_t count = 40;
	struct meta *meta = fixture->meta;
	static sem_t resume;
	bool was_reported;
	uint64_t kept = 0;

	sem_init(&resume, 0, 0);
	fiber_start(fixture->loop, stall_writes, &resume);
	fiber_yield();
	meta_put(meta, meta_key_of(META_LOG, 0, 0, 0), value, 1);
	fiber_yield();
	fiber_sleep(1100 * NS_PER_MS);
	for (uint64_t i = 0; i < count; i++)
		meta_put(meta, meta_key_of(META_PAGE, i, 0, 0), value, sizeof(value));
	meta_put(meta, meta_key_of(META_CACHE_PINS, 0, 0, 0), value, 1);
	was_reported = *meta_problem(meta);
	sem_post(&resume);
	meta_drain(meta);
	for (uint64_t i = 0; i < count; i++)
		kept += has_value(meta, meta_key_of(META_PAGE, i, 0, 0));
	if (kept != 16 || !has_value(meta, meta_key_of(META_CACHE_PINS, 0, 0, 0)))
		return err_set(err, -EPROTO, "%ju MiB were queued, or the pins were not", (uintmax_t)kept);
	return was_reported && !*meta_problem(meta) ? 0 : err_set(err, -EPROTO, "the stall was misreported");
}

static void the_queue_of_a_stalled_rocksdb_is_bounded(void)
{
	run(DISK_ENGINE_AUTO, false, check_stall);
}

/* Reads a run of blocks as the node does. Returns how many were cached, with the right bytes. */
static size_t read_run(struct fixture *fixture, uint64_t first)
{
	AUTO_FREE uint8_t *data = mem_alloc_pages(RUN * BLOCK_BYTES), *found = mem_alloc_pages(BLOCK_BYTES);
	struct read_cache_block blocks[RUN];
	size_t hits = 0;

	for (size_t i = 0; i < RUN; i++) {
		uint8_t *block = memset(data + i * BLOCK_BYTES, 0, BLOCK_BYTES);
		uint64_t number = first + i, sum;
		uint32_t slot;

		memcpy(block, &number, sizeof(number));
		blocks[i] = (struct read_cache_block){ { 7, number }, checksum(block, BLOCK_BYTES) };
		slot = read_cache_find(fixture->cache.read_cache, blocks[i].addr, true, &sum);
		hits += slot &&
			disk_call(fixture->disk, DISK_READ, found, BLOCK_BYTES, slot_offset(slot)) == 0 &&
			sum == blocks[i].sum && memcmp(found, block, BLOCK_BYTES) == 0;
	}
	read_cache_insert(fixture->cache.read_cache, blocks, RUN, data);
	return hits;
}

/* The hot blocks are mixed with cold ones, so that keeping whole segments cannot save them. */
static int check_scan(struct fixture *fixture, struct err *err)
{
	uint64_t cold = HOT_BLOCKS;
	size_t hits = 0;
	int rc = cache_open(
		&(struct cache_config){ fixture->disk, fixture->meta, CACHE_BYTES, SEGMENT_BLOCKS },
		&fixture->cache, err);

	if (rc < 0 || (rc = cache_start(&fixture->cache, err)) < 0)
		return rc;
	for (uint64_t hot = 0; hot < HOT_BLOCKS; hot += RUN, cold += 2 * RUN) {
		for (int uses = 0; uses < 3; uses++)
			read_run(fixture, hot);
		read_run(fixture, cold);
		read_run(fixture, cold + RUN);
	}
	for (uint64_t end = cold + 3 * CACHE_BLOCKS; cold < end; cold += RUN)
		read_run(fixture, cold);
	for (uint64_t hot = 0; hot < HOT_BLOCKS; hot += RUN)
		hits += read_run(fixture, hot);
	fiber_sleep(100 * NS_PER_MS);
	cache_settle(&fixture->cache);
	if (hits < HOT_BLOCKS || read_cache_bytes(fixture->cache.read_cache) > CACHE_BYTES)
		return err_set(err, -EPROTO, "%zu of %d hot blocks are left", hits, HOT_BLOCKS);
	return 0;
}

static void a_scan_of_three_caches_leaves_what_was_used_again(void)
{
	run(DISK_ENGINE_AUTO, false, check_scan);
}

static int check_stale_index(struct fixture *fixture, struct err *err)
{
	struct cache_config config = { fixture->disk, fixture->meta, CACHE_BYTES, SEGMENT_BLOCKS };
	struct cache *crashed = &fixture->cache, *next = rig_keep(NEW(struct cache));
	struct read_cache_block blocks[] = { { { 7, 0 } }, { { 7, 1 } }, { { 7, 2 } } };
	uint64_t sum;
	int rc = cache_open(&config, crashed, err);

	if (rc < 0)
		return rc;
	read_cache_adopt(crashed->read_cache, &blocks[0], 1,
			 (crashed->log->newest->place + 1) * SEGMENT_BLOCKS - 1);
	read_cache_adopt(crashed->read_cache, &blocks[1], 1, crashed->log->next_place * SEGMENT_BLOCKS);
	read_cache_adopt(crashed->read_cache, &blocks[2], 1, 9 * SEGMENT_BLOCKS);
	read_cache_save(crashed->read_cache);
	meta_drain(fixture->meta);
	rc = cache_open(&config, next, err);
	if (rc < 0)
		return rc;
	read_cache_wait_loaded(next->read_cache);
	for (size_t i = 0; i < ARRAY_LEN(blocks); i++) {
		if ((read_cache_find(next->read_cache, blocks[i].addr, false, &sum) != 0) != (i == 2))
			return err_set(err, -EPROTO, "block %zu is %s", i, i == 2 ? "gone" : "still there");
	}
	return 0;
}

static void a_restart_forgets_blocks_where_the_log_will_write(void)
{
	run(DISK_ENGINE_AUTO, false, check_stale_index);
}

static struct block_addr first_of_segment(uint32_t place)
{
	return (struct block_addr){ 7, (uint64_t)place * 1000 };
}

static bool has_segment(struct cache *cache, uint32_t place)
{
	uint64_t sum;

	return read_cache_find(cache->read_cache, first_of_segment(place), false, &sum) ==
		       place * SMALLEST_SEGMENT &&
	       sum == place;
}

/* Saves an index as the first release did, which knew no directory. */
static void save_as_released(struct meta *meta, uint32_t place)
{
	AUTO_BUF struct buf value = { 0 };

	buf_put(&value, "BKC1", 4);
	buf_put_u8(&value, 0);
	buf_put_u64(&value, first_of_segment(place).node);
	buf_put_u64(&value, first_of_segment(place).number);
	buf_put_u64(&value, place);
	buf_put_u32(&value, 0);
	buf_put_u64(&value, checksum(value.data, value.len));
	meta_put(meta, meta_key_of(META_CACHE, place, 0, 0), value.data, value.len);
}

/*
 * Opens the cache as after a restart, and expects to get a block from the part of the index that comes last.
 */
static int restart_and_ask(struct fixture *fixture, bool has_directory, struct err *err)
{
	struct cache_config config = { fixture->disk, fixture->meta, LARGE_BYTES, SMALLEST_SEGMENT };
	struct cache *cache = rig_keep(NEW(struct cache));
	int rc;

	meta_drain(fixture->meta);
	rc = cache_open(&config, cache, err);
	if (rc < 0)
		return rc;
	if (has_segment(cache, FIRST_FILLED) ||
	    read_cache_is_loading_blindly(cache->read_cache) == has_directory)
		return err_set(err, -EPROTO, "the start loaded too much, or mistook the directory");
	if (!has_directory)
		read_cache_wait_loaded(cache->read_cache);
	read_cache_wait_for(cache->read_cache, first_of_segment(FIRST_FILLED));
	if (!has_segment(cache, FIRST_FILLED) || read_cache_is_loading(cache->read_cache) != has_directory)
		return err_set(err, -EPROTO, "the block is missing, or had to wait for the whole index");
	read_cache_wait_loaded(cache->read_cache);
	for (uint32_t place = FIRST_FILLED; place < END_FILLED; place++) {
		if (!has_segment(cache, place))
			return err_set(err, -EPROTO, "segment %u was not loaded", place);
	}
	while (!cache->read_cache->directory.is_whole)
		directory_settle(cache->read_cache);
	return 0;
}

static int check_directory(struct fixture *fixture, struct err *err)
{
	struct disk_config disk = { temp_path("large"), LARGE_BYTES };
	int rc;

	disk_close(fixture->disk);
	fixture->disk = NULL;
	rc = disk_open(fixture->loop, &disk, &fixture->disk, err);
	if (rc == 0)
		rc = cache_open(
			&(struct cache_config){ fixture->disk, fixture->meta, LARGE_BYTES, SMALLEST_SEGMENT },
			&fixture->cache, err);
	if (rc < 0)
		return rc;
	read_cache_wait_loaded(fixture->cache.read_cache);
	meta_delete_range(fixture->meta, meta_key_of(META_DIRECTORY, 0, 0, 0),
			  meta_key_of(META_DIRECTORY, UINT64_MAX, 0, 0));
	for (uint32_t place = FIRST_FILLED; place < END_FILLED; place++)
		save_as_released(fixture->meta, place);
	rc = restart_and_ask(fixture, false, err);
	return rc < 0 ? rc : restart_and_ask(fixture, true, err);
}

static void a_released_index_gets_a_directory_that_loads_a_block_out_of_turn(void)
{
	run(DISK_ENGINE_AUTO, false, check_directory);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(each_engine_keeps_the_contract),
		rig_test(rocksdb_keeps_the_contract),
		rig_test(the_queue_of_a_stalled_rocksdb_is_bounded),
		rig_test(a_scan_of_three_caches_leaves_what_was_used_again),
		rig_test(a_restart_forgets_blocks_where_the_log_will_write),
		rig_test(a_released_index_gets_a_directory_that_loads_a_block_out_of_turn),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
