/*
 * The steps of a start: load the superblock, decide whether RocksDB can be trusted, recover the log, and give
 * the other segments to the read cache. A crash at any step must leave a state that the next start can
 * recover.
 */
#include "cache/cache.h"

#include <string.h>

#include "base/check.h"
#include "base/diag.h"
#include "base/units.h"
#include "cache/log_state.h"
#include "cache/read_cache_state.h"

enum {
	/* The read cache's saved index has 16 bits for a block's place in its segment. */
	SEGMENT_BLOCKS_MAX = 65536,
	/*
	 * Enough for the superblock, the read cache's assured part, the log's reserve, and some log to use.
	 */
	SEGMENTS_MIN = 24
};

static int write_failed(int rc, struct err *err)
{
	return err_set(err, rc, "cannot write the cache file: %s", strerror(-rc));
}

static int store_durably(struct disk *disk, struct super *super, struct err *err)
{
	int rc = super_store(disk, super);

	if (rc == 0)
		rc = disk_call(disk, DISK_SYNC, NULL, 0, 0);
	return rc < 0 ? write_failed(rc, err) : 0;
}

static void super_make(const struct cache_config *config, struct super *super)
{
	*super = (struct super){
		.identity = loop_random_u64(fiber_loop()) | 2,
		.secret = loop_random_u64(fiber_loop()),
		.segment_blocks = config->segment_blocks ? config->segment_blocks : DEFAULT_SEGMENT_BLOCKS,
		.tail_number = 1,
		.tail_segment = 1,
	};
}

static int size_space(struct cache *cache, const struct cache_config *config, const struct super *super,
		      struct err *err)
{
	uint64_t segment_bytes = (uint64_t)super->segment_blocks * BLOCK_BYTES;
	uint64_t file_bytes = disk_size_bytes(config->disk);

	if (super->segment_blocks < 8 || super->segment_blocks > SEGMENT_BLOCKS_MAX ||
	    super->tail_segment == 0 || super->tail_segment >= file_bytes / segment_bytes)
		return err_set(err, -EBADMSG,
			       "the cache file is shorter than its superblock says; was it cut short?");
	if (config->size_bytes < SEGMENTS_MIN * segment_bytes || config->size_bytes > file_bytes ||
	    file_bytes / BLOCK_BYTES > UINT32_MAX)
		return err_set(err, -EINVAL, "the cache size must be from %s to just under 16 TiB",
			       size_text(SEGMENTS_MIN * segment_bytes).text);
	space_init(&cache->space, fiber_loop(), super->segment_blocks, (uint32_t)(file_bytes / segment_bytes),
		   (uint32_t)(config->size_bytes / segment_bytes));
	return 0;
}

/*
 * Marks RocksDB as describing this cache file. Its records of the log are trusted from then on, so the
 * outdated ones are deleted in the same write.
 */
static void claim_meta(struct meta *meta, const struct super *super)
{
	AUTO_BUF struct buf value = { 0 };

	buf_put_u64(&value, super->identity);
	buf_put_u32(&value, super->meta_boot);
	meta_delete_range(meta, meta_key_of(META_LOG, 0, 0, 0), meta_key_of(META_LOG, UINT64_MAX, 0, 0));
	meta_put(meta, meta_key_of(META_OWNER, 0, 0, 0), value.data, value.len);
	meta_drain(meta);
}

/*
 * RocksDB can be newer than the cache file if a running daemon's files were copied one after the other. It
 * would then name new segments of the log in places where the cache file still has old ones.
 */
static bool meta_is_ahead(struct meta *meta, const struct super *super)
{
	struct meta_key key = meta_key_of(META_TAIL, 0, 0, 0);
	AUTO_BUF struct buf value = { 0 };
	struct reader in;

	meta_get(meta, &key, &value, 1);
	in = reader_of(value.data, value.len);
	return read_u64(&in) > super->tail_number;
}

/*
 * Decides whether RocksDB can be trusted, and empties it if it describes another cache file or none. A
 * database that merely cannot be opened at present is not emptied. But once a start has done without its
 * records of the log, those may be outdated, which the superblock's meta_boot shows.
 */
static void open_meta(struct cache *cache, const struct super *super, bool fresh)
{
	struct meta_key key = meta_key_of(META_OWNER, 0, 0, 0);
	bool is_failing = *meta_problem(cache->meta), is_ours;
	AUTO_BUF struct buf value = { 0 };
	struct reader in;

	meta_get(cache->meta, &key, &value, 1);
	in = reader_of(value.data, value.len);
	is_ours = read_u64(&in) == super->identity && !meta_is_ahead(cache->meta, super);
	/* The first release wrote no boot, which reads as 0. */
	if (is_ours && read_u32(&in) >= super->meta_boot)
		return;
	cache->meta_was_lost = !fresh;
	if (!is_ours && !is_failing) {
		if (!fresh)
			diag_warn("RocksDB's records are lost; rebuilding them from the log and the store");
		meta_delete_range(cache->meta, (struct meta_key){ { 0 } }, (struct meta_key){ { 0xff } });
		meta_drain(cache->meta);
	}
	if (fresh)
		claim_meta(cache->meta, super);
}

/*
 * Saves the result of recovery, in an order that lets the next start learn of a gap in the log even if this
 * one fails. A lost RocksDB makes recovery search for gaps, so RocksDB is claimed only after the superblock
 * has the result. Both come before the log's first new batch, which would hide the gap.
 */
static int record_recovery(struct cache *cache, struct err *err)
{
	struct log *log = cache->log;
	int rc;

	if (cache->meta_was_lost)
		log->super.meta_boot = log->super.boot;
	log->super.gap = log->gap;
	log->super.store_sum = cache->store_sum;
	log->super.synced = MIN(log->super.synced, log->end);
	rc = store_durably(cache->disk, &log->super, err);
	if (rc == 0 && cache->meta_was_lost)
		claim_meta(cache->meta, &log->super);
	return rc;
}

static bool is_shrinking(const struct cache *cache)
{
	return cache->space.limit < cache->space.file_segments;
}

/* After a crash, the read cache's saved index may name intact blocks where the log is about to write. */
static void forget_slots_ahead_of_log(struct cache *cache)
{
	const struct log *log = cache->log;
	uint32_t blocks = cache->space.segment_blocks;
	uint64_t used = log->end - log_segment_start(log, log->newest);

	for (uint32_t i = 0; i < blocks; i++) {
		read_cache_drop_slot(cache->read_cache, log->next_place * blocks + i);
		if (i >= used)
			read_cache_drop_slot(cache->read_cache, log->newest->place * blocks + i);
	}
}

static void share_out_segments(struct cache *cache)
{
	AUTO_FREE bool *in_log = mem_zalloc(cache->space.file_segments, sizeof(bool));

	list_each(segment, &cache->log->segments, struct log_segment, link)
		in_log[segment->place] = true;
	in_log[cache->log->next_place] = true;
	/* The segment that the log will use next counts as the log's already. */
	cache->space.log_segments++;
	read_cache_load(cache->read_cache, in_log, is_shrinking(cache));
	forget_slots_ahead_of_log(cache);
}

int cache_open(const struct cache_config *config, struct cache *cache, struct err *err)
{
	struct super super;
	struct log *log;
	int rc = super_load(config->disk, &super, err);
	bool fresh = rc == -ENOENT;

	if (fresh)
		super_make(config, &super);
	else if (rc < 0)
		return rc;
	*cache = (struct cache){ .disk = config->disk,
				 .meta = config->meta,
				 .identity = super.identity,
				 .file_bytes = config->size_bytes };
	super.boot++;
	rc = size_space(cache, config, &super, err);
	if (rc == 0)
		rc = store_durably(config->disk, &super, err);
	if (rc < 0)
		return rc;
	open_meta(cache, &super, fresh);
	devices_open(&cache->devices, config->devices, config->device_count, &cache->space, super.identity);
	cache->disks = devices_disks(&cache->devices, config->disk, NULL);
	cache->read_cache = read_cache_new(config->disk, config->meta, &cache->space, &cache->devices);
	log = cache->log = NEW(struct log);
	*log = (struct log){
		.loop = fiber_loop(),
		.disk = config->disk,
		.meta = config->meta,
		.space = &cache->space,
		.read_cache = cache->read_cache,
		.grace = &cache->grace,
		.super = super,
		.next_seq = 16, /* lower numbers are left for catalogue records with fixed keys */
		.next_place = super.tail_segment == 1 ? 2 : 1,
	};
	log_append_init(log);
	log_sync_init(log);
	cache->space.on_freed = &log->notifier;
	rc = log_recover(log, cache->meta_was_lost);
	if (rc < 0)
		return write_failed(rc, err);
	share_out_segments(cache);
	return 0;
}

/*
 * Appends empty batches and forces reclaim, until the log has left its present segments and the next one,
 * whose place is already chosen. It waits for that.
 */
static int rotate_log(struct log *log, struct err *err)
{
	uint64_t fresh_number = log->newest->number + 2;
	int rc = 0;

	log->reclaim_below = fresh_number;
	while (rc == 0 && log->super.tail_number < fresh_number) {
		if (log->newest->number < fresh_number && log_can_move(log))
			log_append_empty(log);
		else
			rc = log->failed ? log_sync(log, err)
					 : fiber_wait_until_deadline(&log->changed, "the log to move", err);
	}
	while (log->reclaiming)
		fiber_wait(&log->changed);
	log->reclaim_below = 0;
	/* The tail moves in memory first, so the sync of the new superblock may have failed since. */
	return rc == 0 && log->failed ? log_sync(log, err) : rc;
}

/* Whether the free segments can take the live data twice over, with a few more for the log's reserve. */
static bool has_room_to_move(const struct cache *cache)
{
	return cache->space.free.len >
	       8 + 2 * log_usage(cache->log).live_bytes / space_segment_bytes(&cache->space);
}

static int too_much_to_shrink(const struct cache *cache, struct err *err)
{
	return err_set(err, -ENOSPC,
		       "the log has %s not yet in the store, too much for this --cache-size; start with the "
		       "old size, run `blkctl drain`, and try again",
		       size_text(log_usage(cache->log).live_bytes).text);
}

/* Lends the log the part of the file that is to be cut off. */
static void widen(struct cache *cache)
{
	struct space *space = &cache->space;
	uint32_t place = space->limit;

	for (space->limit = space->file_segments; place < space->limit; place++) {
		if (!cache->log->by_place[place] && place != cache->log->next_place)
			space_give(space, place);
	}
}

/* Undoes widen. */
static void narrow(struct space *space, uint32_t limit)
{
	size_t kept = 0;

	for (size_t i = 0; i < space->free.len; i++) {
		if (space->free.items[i] < limit)
			space->free.items[kept++] = space->free.items[i];
	}
	space->free.len = kept;
	space->limit = limit;
}

static int shrink(struct cache *cache, struct err *err)
{
	int rc = rotate_log(cache->log, err);

	if (rc < 0)
		return rc;
	/* The log must have left the part of the file that is cut off. */
	list_each(segment, &cache->log->segments, struct log_segment, link)
		ASSERT(segment->place < cache->space.limit);
	ASSERT(cache->log->next_place < cache->space.limit);
	return disk_shrink(cache->disk, cache->space.limit * space_segment_bytes(&cache->space), err);
}

int cache_start(struct cache *cache, struct err *err)
{
	struct log *log = cache->log;
	struct log_usage usage = log_usage(log);
	uint32_t limit = cache->space.limit;
	/*
	 * Garbage may fill the part of the file that stays, as after a stop right behind a checkpoint. One
	 * rotation of the log in the whole file clears it.
	 */
	bool needs_old_size = is_shrinking(cache) && !has_room_to_move(cache);
	int rc;

	log_recovery_end(log);
	if (is_shrinking(cache) && usage.live_bytes * 2 >= usage.live_max_bytes)
		return too_much_to_shrink(cache, err);
	rc = record_recovery(cache, err);
	if (rc < 0)
		return rc;
	if (needs_old_size)
		widen(cache);
	log->started = true;
	while (cache->space.free.len == 0)
		fiber_wait(&cache->space.freed);
	/* A batch of this boot, made durable before anything is served, cuts off what a crash left behind. */
	log_batch_for(log, 0, false);
	rc = log_sync(log, err);
	if (rc == 0 && needs_old_size) {
		rc = rotate_log(log, err);
		narrow(&cache->space, limit);
		if (rc == 0 && !has_room_to_move(cache))
			rc = too_much_to_shrink(cache, err);
	}
	return rc == 0 && is_shrinking(cache) ? shrink(cache, err) : rc;
}

uint64_t cache_capacity_bytes(const struct cache *cache)
{
	return cache->file_bytes + cache->devices.places * (uint64_t)space_segment_bytes(&cache->space);
}

void cache_settle(struct cache *cache)
{
	log_settle(cache->log);
	directory_settle(cache->read_cache);
	read_cache_save(cache->read_cache);
	meta_drain(cache->meta);
}
