/*
 * Appending to the log, and deciding who has room to append. Records gather in the open batch, which is
 * written when it is full or at the end of the loop's turn. Batches may complete in any order, but count as
 * written only in log order. A write that fails is repeated for as long as it takes, while writers wait.
 */
#include <stdio.h>
#include <string.h>

#include "base/check.h"
#include "base/checksum.h"
#include "base/diag.h"
#include "cache/log_state.h"

enum {
	/* Bounds the memory for batches, at about 512 KiB each. Writers wait while all are in use. */
	BATCHES_IN_FLIGHT_MAX = 32,
	/* While this many are being written, the open batch waits for more records, which saves headers. */
	GATHER_WHILE_IN_FLIGHT = 2,
	/* A segment that saw this many syncs shows a workload that repays prewrite_segment. */
	SYNCS_WORTH_PREWRITING = 8,
};
/* Long enough not to spin on a failing device, and short enough that guests resume soon after it recovers. */
#define WRITE_RETRY_NS (200 * NS_PER_MS)
/*
 * Each sync that covers some of a prewrite is slow, so a direct prewrite is one op. The page cache gets
 * pieces of this size, because a larger write makes it use large pages, which slow each small write to them.
 */
#define PREWRITE_CACHED_BYTES (64 * KIB)

struct log_segment *log_segment_add(struct log *log, uint64_t number, uint32_t place)
{
	struct log_segment *segment =
		mem_zalloc(1, sizeof(*segment) + log->space->segment_blocks * sizeof(segment->entries[0]));

	segment->number = number;
	segment->place = place;
	list_push(&log->segments, &segment->link);
	log->by_place[place] = log->newest = segment;
	if (!log->first_unsaved)
		log->first_unsaved = segment;
	log->space->log_segments++;
	return segment;
}

/*
 * Writes zeroes over the next free segment if it was never written, on a fiber. A sync over blocks that were
 * written before is twice as fast as one over space that is only preallocated.
 */
static void prewrite_segment(void *arg)
{
	struct log *log = arg;
	struct space *space = log->space;

	if (space->free.len > space_kept_for_log(space) &&
	    !space->written[space->free.items[space->free.len - 1]]) {
		size_t whole = space_segment_bytes(space);
		size_t len = disk_can_peek(log->disk) ? MIN(whole, PREWRITE_CACHED_BYTES) : whole;
		AUTO_FREE uint8_t *zeroes = memset(mem_alloc_pages(len), 0, len);
		uint32_t place = space_take(space);

		for (size_t done = 0; done + len <= whole; done += len)
			disk_call(log->disk, DISK_WRITE, zeroes, len,
				  slot_offset(place * space->segment_blocks) + done);
		space_give(space, place);
	}
	log->prewriting = false;
}

static void start_next_segment(struct log *log)
{
	struct log_segment *full = log->newest;

	log_segment_add(log, full->number + 1, log->next_place);
	log->next_place = space_take(log->space);
	ASSERT(!log->by_place[log->next_place]);
	if (full->syncs >= SYNCS_WORTH_PREWRITING && !log->prewriting) {
		log->prewriting = true;
		fiber_start(log->loop, prewrite_segment, log);
	}
	if (log->on_growth)
		loop_defer(log->loop, log->on_growth);
}

/*
 * Starts writing a full segment back to the device. Waiting would save no writing, because reclaim syncs
 * every segment before it is reused, and it would make that sync or a guest's flush slower.
 */
static void segment_written(struct log *log, const struct log_batch *last)
{
	size_t len = space_segment_bytes(log->space);

	disk_expect_sync(log->disk, last->op.offset / len * len, len);
}

static void batch_retry(struct timer *timer)
{
	struct log_batch *batch = container_of(timer, struct log_batch, retry);

	disk_submit(batch->log->disk, &batch->op);
}

static void batch_failed(struct log_batch *batch, int res)
{
	struct log *log = batch->log;

	COVER("a log write failed");
	if (!*log->problem) {
		snprintf(log->problem, sizeof(log->problem),
			 "cannot write the log: %s; writes wait until that works", strerror(-res));
		diag_error("%s", log->problem);
	}
	batch->retry.fire = batch_retry;
	timer_start(log->loop, &batch->retry, WRITE_RETRY_NS);
}

static void batch_end(struct log *log, struct log_batch *batch)
{
	uint32_t header = (uint32_t)(batch->op.offset / BLOCK_BYTES), blocks = log->space->segment_blocks;
	struct log_entry **entries = &log->by_place[header / blocks]->entries[header % blocks + 1];

	for (size_t i = 0; i < batch->data_blocks; i++) {
		if (entries[i])
			SHARED_STORE(entries[i]->is_unwritten, false);
	}
	for (size_t i = 0; i < batch->staged_count; i++)
		staged_decref(batch->staged[i]);
	link_remove(&batch->link);
	slab_give(&log->buffers, batch->op.data);
	pool_give(&log->batches, batch);
}

static void batch_done(struct disk_op *op, int res)
{
	struct log_batch *batch = container_of(op, struct log_batch, op);
	struct log *log = batch->log;

	if (res < 0) {
		batch_failed(batch, res);
		return;
	}
	if (batch->retry.fire && !log->failed)
		log->problem[0] = '\0';
	batch->written = true;
	while ((batch = list_first(&log->in_flight, struct log_batch, link)) && batch->written) {
		ASSERT(batch->position == log->written);
		log->written = log_align(log, batch->position + 1 + batch->data_blocks);
		if (log->written % log->space->segment_blocks == 0)
			segment_written(log, batch);
		batch_end(log, batch);
	}
	if (log->open)
		loop_defer(log->loop, &log->closer);
	log_notify(log);
}

void log_batch_close(struct log *log)
{
	struct log_batch *batch = log->open;
	uint8_t *header = batch->op.data;
	size_t len = batch->writer.len;

	ASSERT(len <= MANIFEST_BYTES_MAX && batch->position + 1 + batch->data_blocks == log->end);
	manifest_finish(&batch->writer,
			&(struct manifest){
				.boot = log->super.boot,
				.segment = log->newest->place,
				.next_segment = log->next_place,
				.data_blocks = batch->data_blocks,
				.position = batch->position,
				.synced = log->synced,
				.next_seq = log->next_seq,
			},
			log->super.secret);
	memset(header + len, 0, BLOCK_BYTES - len);
	memcpy(header + MANIFEST_BYTES_MAX, log->last_manifest, log->last_manifest_len);
	memcpy(log->last_manifest, header, len);
	log->last_manifest_len = len;
	buf_put(&log->newest->manifests, header, len);
	log->recorded_synced = log->synced;
	log->end = log_align(log, log->end);
	log->open = NULL;
	batch->op.len = (size_t)(1 + batch->data_blocks) * BLOCK_BYTES;
	batch->op.iov = batch->staged_count ? batch->iov : NULL;
	list_push(&log->in_flight, &batch->link);
	disk_submit(log->disk, &batch->op);
}

static void closer_run(struct task *task)
{
	struct log *log = container_of(task, struct log, closer);

	if (log->open && log->batches.used_count <= GATHER_WHILE_IN_FLIGHT)
		log_batch_close(log);
}

static uint32_t end_slot(const struct log *log)
{
	return log->newest->place * log->space->segment_blocks +
	       (uint32_t)(log->end - log_segment_start(log, log->newest));
}

static bool newest_is_full(const struct log *log)
{
	return log->end == log_segment_start(log, log->newest) + log->space->segment_blocks;
}

static void batch_open(struct log *log)
{
	struct log_batch *batch = pool_take(&log->batches);

	if (newest_is_full(log))
		start_next_segment(log);
	memset(batch, 0, offsetof(struct log_batch, iov));
	batch->op = (struct disk_op){ .verb = DISK_WRITE,
				      .data = slab_take(&log->buffers),
				      .iov_count = 1,
				      .offset = slot_offset(end_slot(log)),
				      .done = batch_done };
	batch->iov[0] = (struct iovec){ batch->op.data, BLOCK_BYTES };
	batch->log = log;
	batch->position = log->end++;
	manifest_begin(&batch->writer, batch->op.data);
	log->open = batch;
	loop_defer(log->loop, &log->closer);
}

/*
 * Only a segment's headers lead to the next segment, so one batch must not fill it: damage could take that
 * header.
 */
static uint32_t batch_blocks_max(const struct log *log)
{
	return MIN(BATCH_BLOCKS_MAX, log->space->segment_blocks - 4);
}

struct log_batch *log_batch_for(struct log *log, size_t manifest_bytes, bool block)
{
	struct log_batch *batch = log->open;

	ASSERT_ON_LOOP(log->loop);
	if (batch && (manifest_room(&batch->writer) < manifest_bytes || (!block && ONE_TIME_IN(4)) ||
		      (block && (batch->data_blocks == batch_blocks_max(log) || newest_is_full(log)))))
		log_batch_close(log);
	if (!log->open)
		batch_open(log);
	log->batches_since_flush += log->lsn != log->open->position + 1;
	log->lsn = log->open->position + 1;
	return log->open;
}

void log_append_empty(struct log *log)
{
	if (!log->open)
		batch_open(log);
	log_batch_close(log);
}

static struct record record_of(const struct log_entry *entry)
{
	return (struct record){ .kind = entry->kind,
				.sectors = entry->sectors,
				.stream = entry->stream->id,
				.seq = entry->seq,
				.at = entry->at };
}

static uint8_t *next_block(struct log *log)
{
	struct log_batch *batch = log_batch_for(log, RECORD_HEADER_BYTES + sizeof(uint64_t), true);

	return (uint8_t *)batch->op.data + (size_t)(1 + batch->data_blocks) * BLOCK_BYTES;
}

/* Makes the entry's block, whose bytes are at `data`, the open batch's next. */
static void commit_block(struct log *log, struct log_entry *entry, uint8_t *data)
{
	struct record record = record_of(entry);
	struct iovec *last = &log->open->iov[log->open->op.iov_count - 1];

	ASSERT(!newest_is_full(log));
	if ((uint8_t *)last->iov_base + last->iov_len == data)
		last->iov_len += BLOCK_BYTES;
	else
		log->open->iov[log->open->op.iov_count++] = (struct iovec){ data, BLOCK_BYTES };
	SHARED_STORE(entry->is_unwritten, true);
	manifest_add_block(&log->open->writer, &record, entry->word);
	log_entry_place(log, entry, end_slot(log));
	log->open->data_blocks++;
	log->end++;
}

struct log_entry *log_append_block(struct log *log, struct log_stream *stream, uint64_t seq, uint64_t block,
				   uint8_t sectors, struct iov_cursor *source, size_t from)
{
	struct record record = { .kind = RECORD_DATA, .sectors = sectors, .seq = seq, .at = block };
	uint8_t *copy = next_block(log);
	struct log_entry *entry;
	uint64_t sum;

	if (sectors == ALL_SECTORS) {
		sum = iov_gather_summed(source, from, copy);
	} else {
		memset(copy, 0, BLOCK_BYTES);
		iov_gather(source, from, copy + __builtin_ctz(sectors) * SECTOR_BYTES,
			   (size_t)__builtin_popcount(sectors) * SECTOR_BYTES);
		sum = checksum(copy, BLOCK_BYTES);
	}
	entry = log_entry_new(log, stream, &record, sum);
	commit_block(log, entry, copy);
	return entry;
}

struct log_entry *log_append_staged(struct log *log, struct log_stream *stream, uint64_t seq, uint64_t block,
				    struct staged *staged, size_t index)
{
	struct record record = { .kind = RECORD_DATA, .sectors = ALL_SECTORS, .seq = seq, .at = block };
	struct log_batch *batch = log_batch_for(log, RECORD_HEADER_BYTES + sizeof(uint64_t), true);
	struct log_entry *entry = log_entry_new(log, stream, &record, staged->blocks[index].sum);

	if (!batch->staged_count || batch->staged[batch->staged_count - 1] != staged) {
		batch->staged[batch->staged_count++] = staged;
		staged->refcount++;
	}
	commit_block(log, entry, staged->blocks[index].data);
	return entry;
}

void log_move_block(struct log *log, struct log_entry *entry, const void *data)
{
	uint8_t *copy = memcpy(next_block(log), data, BLOCK_BYTES);

	log_entry_unplace(log, entry);
	commit_block(log, entry, copy);
}

static void commit_zero(struct log *log, struct log_entry *entry)
{
	struct record record = record_of(entry);

	manifest_add_zero(&log_batch_for(log, RECORD_HEADER_BYTES + sizeof(uint64_t), false)->writer, &record,
			  entry->word);
	log_entry_place(log, entry, log->newest->place * log->space->segment_blocks);
}

struct log_entry *log_append_zero(struct log *log, struct log_stream *stream, uint64_t sector, uint64_t count)
{
	struct record record = { .kind = RECORD_ZERO, .seq = log_next_seq(log), .at = sector };
	struct log_entry *entry = log_entry_new(log, stream, &record, count);

	commit_zero(log, entry);
	return entry;
}

void log_move_zero(struct log *log, struct log_zero *zero)
{
	log_entry_unplace(log, &zero->entry);
	commit_zero(log, &zero->entry);
}

/*
 * Whether the log can append while staying under_the_limit segments below its limit, with `free` segments in
 * the pool. A rotation for a shrink ignores the limit, which the log may already exceed.
 */
static bool has_segments(const struct log *log, uint32_t under_the_limit, size_t free)
{
	const struct space *space = log->space;

	return space->free.len >= free && log->batches.used_count < BATCHES_IN_FLIGHT_MAX && !log->failed &&
	       (space->log_segments + under_the_limit <= space->log_segments_max || log->reclaim_below);
}

/*
 * The blocks that would be left if all garbage were reclaimed. Zeroed ranges and catalogue records live in
 * manifests, which fill at most half of a header block and may be half empty. So each counts about four times
 * its bytes: a zeroed range, with 36 bytes, is rounded up to a sixteenth of a block.
 */
static uint64_t weight_blocks(const struct log *log)
{
	return log->live_blocks + log->zero_count / 16 + log->catalogue_bytes * 4 / BLOCK_BYTES;
}

/* A log within a sixth of its limit takes too little from the read cache to count, whatever it holds. */
bool log_is_bloated(const struct log *log, uint32_t slack_segments)
{
	const struct space *space = log->space;
	uint32_t span = space->log_segments - MIN(slack_segments, space->log_segments);

	return span > space->log_segments_max / 6 &&
	       (uint64_t)span * space->segment_blocks >
		       SPAN_PER_LIVE * weight_blocks(log) +
			       (uint64_t)IDLE_SPAN_SEGMENTS * space->segment_blocks;
}

/*
 * As room runs out, guests stop first, then catalogue records, and reclaim last, so that reclaim always has
 * room to make room. Guests stop two segments earlier than records, and need one more free segment.
 *
 * Guests also stop in two other cases. One is when live data reaches live_blocks_max. The other is when the
 * log is bloated by a wide margin and free segments are short, because growing would then evict the read
 * cache's blocks in favour of garbage that reclaim has yet to reach.
 */
bool log_has_room(const struct log *log, enum log_user user)
{
	if (user == LOG_CONTROL)
		return has_segments(log, log->reserve_segments - 1, 3);
	return has_segments(log, log->reserve_segments + 1, 4) && weight_blocks(log) < log->live_blocks_max &&
	       !(log_is_bloated(log, MAX(log->space->log_segments_max / 6, 16)) &&
		 log->space->free.len <= 2 * space_kept_for_log(log->space));
}

bool log_can_move(const struct log *log)
{
	return has_segments(log, 0, 1);
}

struct log_usage log_usage(const struct log *log)
{
	uint32_t limit = log->space->log_segments_max - log->reserve_segments - 1;

	ASSERT_ON_LOOP(log->loop);
	return (struct log_usage){
		.headroom_bytes =
			(limit - MIN(log->space->log_segments, limit)) * space_segment_bytes(log->space),
		.stuck_ns = log->reclaiming ? loop_now_ns(log->loop) - log->round_began_ns : 0,
		.span_bytes = log->space->log_segments * space_segment_bytes(log->space),
		.live_bytes = weight_blocks(log) * BLOCK_BYTES,
		.live_max_bytes = log->live_blocks_max * BLOCK_BYTES,
		.full = weight_blocks(log) >= log->live_blocks_max,
		.failed = log->failed,
		.reclaiming = log->reclaiming,
		.problem = log->problem,
	};
}

void log_append_init(struct log *log)
{
	uint32_t segments = log->space->log_segments_max, blocks = log->space->segment_blocks;

	/*
	 * The reserve lets reclaim move the whole of a log that is all alive. Moving a full segment can cost
	 * two more header blocks than it had, which is the second term. The first is room for a reclaim round
	 * and for catalogue records, and the third is a margin that grows with the log.
	 */
	log->reserve_segments = 4 + 2 * segments / blocks + segments / 128;
	/*
	 * Live data may fill 4/5 of the data blocks that guests can use. A full log is then at least a fifth
	 * garbage, so reclaim copies at most four blocks for each block that it frees.
	 */
	log->live_blocks_max = (uint64_t)(segments - log->reserve_segments - 1) * (blocks - 2) * 4 / 5;
	log->by_place = mem_zalloc(log->space->file_segments, sizeof(*log->by_place));
	log->entries = SLAB_OF(sizeof(struct log_entry), 256 * KIB, 8);
	log->batches = POOL_OF(sizeof(struct log_batch), BATCHES_IN_FLIGHT_MAX);
	log->buffers = SLAB_OF((size_t)(1 + batch_blocks_max(log)) * BLOCK_BYTES, HUGE_PAGE_BYTES,
			       BATCHES_IN_FLIGHT_MAX / 3);
	log->buffers.on_small_pages = disk_can_peek(log->disk);
	log->closer.run = closer_run;
}
