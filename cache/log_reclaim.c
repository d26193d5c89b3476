/*
 * Reclaims the log's oldest segments, on a fiber. The order of a round is what makes it safe:
 *
 * 1. Whatever still lives in the segments is appended again, under its old sequence number.
 * 2. A sync makes the copies durable, and with them the writes that made the rest garbage.
 * 3. The superblock moves past the segments, and is synced.
 * 4. Only then do the segments go to the read cache or the free pool.
 */
#include <string.h>

#include "base/check.h"
#include "base/checksum.h"
#include "base/diag.h"
#include "cache/log_state.h"

enum {
	/* A longer round shares its two syncs among more segments, but frees none until it ends. */
	ROUND_SEGMENTS_MAX = 256,
	/* Reclaim waits for more garbage until the log has grown by this many segments at most. */
	LAZY_SEGMENTS = 32,
	/* Each of these three amounts of work takes well under a millisecond. */
	MOVES_PER_TURN = 32,
	ZEROES_PER_TURN = 512,
	DROPS_PER_TURN = 16,
	/* A block is read again this often before it counts as damaged, since an error may be transient. */
	READ_TRIES = 5
};
/* How long reclaim may wait for more garbage when nothing is short, and the pause after a failed write. */
#define LAZY_NS (500 * NS_PER_MS)

static struct log_segment *tail_of(const struct log *log)
{
	return list_first(&log->segments, struct log_segment, link);
}

static bool is_dead(const struct log_segment *segment)
{
	return segment->live_blocks == 0 && list_is_empty(&segment->catalogue) &&
	       list_is_empty(&segment->zeroes);
}

/*
 * Whether the log is within 1/16 of the size at which guests must stop, or is being rotated. `emptied`
 * segments at the tail are counted as gone already.
 */
static bool is_under_pressure(const struct log *log, uint32_t emptied)
{
	uint32_t limit = log->space->log_segments_max - log->reserve_segments;

	return log->space->log_segments - emptied + 1 + limit / 16 >= limit ||
	       tail_of(log)->number + emptied < log->reclaim_below;
}

static bool is_worth_reclaiming(const struct log *log, const struct log_segment *segment, uint32_t emptied)
{
	uint64_t span = log->space->log_segments - emptied;
	uint64_t live = div_round_up(log_usage(log).live_bytes, space_segment_bytes(log->space));

	if (segment == log->newest)
		return false;
	if (is_under_pressure(log, emptied) || log->eager || span > IDLE_SPAN_SEGMENTS + live * SPAN_PER_LIVE)
		return true;
	/* Pins need room. Move only a nearly dead segment: moving takes more room before it frees any. */
	return is_dead(segment) || (read_cache_pins_are_crowded(log->read_cache) &&
				    segment->live_blocks < log->space->segment_blocks / 8);
}

/* Waits for room to move something into. Returns false if the log has failed. */
static bool wait_to_move(struct log *log)
{
	while (!log->failed && !log_can_move(log))
		fiber_wait(&log->changed);
	return !log->failed;
}

/*
 * Appends one live block again. `data` is a buffer for it, which already has its bytes if `loaded` is set. A
 * block that keeps failing its checksum is moved as RECORD_LOST, so that recovery does not take it for the
 * end of the log.
 */
static void move_block(struct log *log, struct log_segment *segment, uint32_t index, uint8_t *data,
		       bool loaded)
{
	uint64_t offset = slot_offset(segment->place * log->space->segment_blocks + index);
	uint8_t copy[BLOCK_BYTES];
	struct log_entry *entry;

	for (int tries = 0; wait_to_move(log) && (entry = segment->entries[index]); tries++) {
		const void *block = tries == 0 ? disk_peek(log->disk, offset) : NULL;
		uint64_t sum;

		if (block) {
			sum = checksum_copy(copy, block, NULL, NULL);
			block = copy;
		} else {
			block = data;
			sum = loaded ? checksum(data, BLOCK_BYTES) : ~entry->word;
		}
		if (sum != entry->word && entry->kind == RECORD_DATA && tries <= READ_TRIES) {
			loaded = disk_call(log->disk, DISK_READ, data, BLOCK_BYTES, offset) == 0;
			continue;
		}
		if (sum != entry->word && entry->kind == RECORD_DATA) {
			COVER("a damaged block was moved");
			diag_error("a block in the log is damaged, and reads as an I/O error from now on");
			SHARED_STORE(entry->kind, RECORD_LOST);
		}
		log_move_block(log, entry, block);
	}
}

static bool first_live_is_resident(struct log *log, const struct log_segment *segment)
{
	uint32_t index = 0;

	while (!segment->entries[index])
		index++;
	return disk_peek(log->disk, slot_offset(segment->place * log->space->segment_blocks + index));
}

static void yield_every(uint32_t steps_per_turn, uint32_t steps)
{
	if (steps % steps_per_turn == 0)
		fiber_yield();
}

static void empty_segment(struct log *log, struct log_segment *segment, uint8_t *data)
{
	uint32_t blocks = log->space->segment_blocks;
	bool loaded;

	while (!log->failed && log->written < log_segment_start(log, segment) + blocks)
		fiber_wait(&log->changed);
	/* With more than a few live blocks outside the page cache, one large read beats many small ones. */
	loaded = segment->live_blocks > blocks / 64 && !first_live_is_resident(log, segment);
	if (loaded)
		space_read_segment(log->space, log->disk, segment->place, data);
	for (uint32_t i = 0, moved = 0; i < blocks && segment->live_blocks; i++) {
		if (!segment->entries[i])
			continue;
		move_block(log, segment, i, data + (size_t)i * BLOCK_BYTES, loaded);
		yield_every(MOVES_PER_TURN, ++moved);
	}
	for (uint32_t moved = 0; wait_to_move(log) && !list_is_empty(&segment->zeroes);) {
		log_move_zero(log, list_first(&segment->zeroes, struct log_zero, link));
		yield_every(ZEROES_PER_TURN, ++moved);
	}
	for (uint32_t moved = 0; wait_to_move(log) && !list_is_empty(&segment->catalogue);) {
		struct catalogue_record *record =
			list_first(&segment->catalogue, struct catalogue_record, link);

		log_catalogue_move(log, record->key, &record->value);
		yield_every(MOVES_PER_TURN, ++moved);
	}
	segment->emptied_lsn = log->lsn;
}

static int store_super(struct log *log)
{
	while (super_store(log->disk, &log->super) < 0)
		fiber_sleep(LAZY_NS);
	/*
	 * Use the log's own sync, because the kernel reports a write error only to the first sync after it.
	 */
	if (!wait_to_move(log))
		return -EIO;
	log_batch_for(log, 0, false);
	return log_sync(log, NULL);
}

/*
 * Tells RocksDB the new tail, after the superblock has it and before any segment is reused. cache.c compares
 * the two, to notice a RocksDB that is newer than the file.
 */
static void save_tail(const struct log *log)
{
	AUTO_BUF struct buf value = { 0 };

	buf_put_u64(&value, log->super.tail_number);
	meta_put(log->meta, meta_key_of(META_TAIL, 0, 0, 0), value.data, value.len);
}

/*
 * Whether no crash can bring recovery back to the segment: the records that replaced its own were synced
 * before the superblock moved past it, and there has been a sync since.
 */
static bool is_durably_left(const struct log *log, const struct log_segment *segment)
{
	return segment->emptied_lsn && segment->emptied_lsn <= log->super.synced &&
	       segment->number < log->super.tail_number && log->super.synced < log->synced;
}

static void drop_tail(struct log *log)
{
	struct log_segment *segment = tail_of(log);

	ASSERT(is_dead(segment) && segment != log->newest);
	ASSERT(is_durably_left(log, segment) || PLANTED("early log reuse"));
	ASSERT(segment != log->first_unsaved || PLANTED("early log reuse"));
	if (segment == log->first_unsaved)
		log->first_unsaved = list_next(&log->segments, segment, struct log_segment, link);
	link_remove(&segment->link);
	log->by_place[segment->place] = NULL;
	log->space->log_segments--;
	meta_delete(log->meta, meta_key_of(META_LOG, segment->number, 0, 0));
	read_cache_inherit(log->read_cache, segment->place);
	buf_free(&segment->manifests);
	free(segment);
}

/*
 * Moving takes segments, and a round frees none until it ends. So the round ends while three are left, since
 * moving one segment's contents, with their new headers, can take more than one.
 */
static bool round_may_go_on(const struct log *log, uint32_t emptied)
{
	return emptied == 0 || (emptied < ROUND_SEGMENTS_MAX && log->space->free.len >= 3 &&
				log->space->log_segments + 3 <= log->space->log_segments_max);
}

static void reclaim_round(struct log *log)
{
	AUTO_FREE uint8_t *data = mem_alloc_pages(space_segment_bytes(log->space));
	struct log_segment *segment = tail_of(log);
	uint64_t stop = log->newest->number;
	uint32_t emptied = 0;

	for (; segment->number < stop && round_may_go_on(log, emptied) &&
	       is_worth_reclaiming(log, segment, emptied);
	     emptied++) {
		bool copies = !is_dead(segment);

		empty_segment(log, segment, data);
		segment = list_next(&log->segments, segment, struct log_segment, link);
		if (copies)
			fiber_yield();
	}
	if (emptied == 0)
		return;
	if (!PLANTED("early log reuse")) {
		if (log_sync(log, NULL) < 0)
			return;
		log->super.tail_number = segment->number;
		log->super.tail_segment = segment->place;
		log->super.synced = log->synced;
		if (store_super(log) < 0)
			return;
		save_tail(log);
		log_wait_manifests_saved(log);
	}
	COVER("the log was reclaimed");
	for (uint32_t dropped = 0; tail_of(log) != segment;) {
		drop_tail(log);
		yield_every(DROPS_PER_TURN, ++dropped);
	}
}

/*
 * The fiber's body. Unless room is short it first waits a little, so that one pair of syncs frees many
 * segments.
 */
static void reclaim(void *arg)
{
	struct log *log = arg;
	uint64_t start_ns = loop_now_ns(log->loop) + LAZY_NS;
	uint64_t start_number = log->newest->number + LAZY_SEGMENTS;

	while (log->space->log_segments < log->space->log_segments_max / 4 * 3 &&
	       !is_under_pressure(log, 0) && !log_is_bloated(log, 0) &&
	       !read_cache_pins_are_crowded(log->read_cache) && loop_now_ns(log->loop) < start_ns &&
	       log->newest->number < start_number)
		fiber_sleep(LAZY_NS / 50);
	log->round_began_ns = loop_now_ns(log->loop);
	reclaim_round(log);
	log->reclaiming = log->eager = false;
	log_notify(log);
}

/*
 * Moving gains nothing in a log that is nearly all alive; only publishing can help there. So reclaim wants
 * garbage of an eighth of the live data plus three segments, unless it is forced or the log is at its limit.
 */
static bool has_garbage(const struct log *log)
{
	struct log_usage usage = log_usage(log);

	return log->reclaim_below || log->eager || is_dead(tail_of(log)) ||
	       usage.span_bytes > usage.live_bytes * 9 / 8 + 3 * space_segment_bytes(log->space) ||
	       log->space->log_segments + log->reserve_segments >= log->space->log_segments_max;
}

void log_reclaim_if_due(struct log *log)
{
	log->eager |= ONE_TIME_IN(64);
	if (log->reclaiming || log->failed || !is_worth_reclaiming(log, tail_of(log), 0) || !has_garbage(log))
		return;
	log->reclaiming = true;
	log->round_began_ns = loop_now_ns(log->loop);
	fiber_start(log->loop, reclaim, log);
}
