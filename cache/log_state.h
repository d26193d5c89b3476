/* The log's state and internal calls, shared by its own files and cache.c. */
#pragma once

#include "base/grace.h"
#include "base/pool.h"
#include "base/slab.h"
#include "base/table.h"
#include "cache/log.h"
#include "cache/read_cache.h"
#include "cache/super.h"

/*
 * Reclaim lets the log grow to SPAN_PER_LIVE times its live data, plus IDLE_SPAN_SEGMENTS. At that size about
 * a quarter of a reclaimed segment has to be copied; a smaller log would copy more, and a larger one would
 * take room from the read cache. The extra segments spare a nearly empty log from moving the same few records
 * over and over.
 */
enum {
	SPAN_PER_LIVE = 4,
	IDLE_SPAN_SEGMENTS = 8
};

struct log_segment {
	struct link link;
	uint64_t number;      /* counts along the log, and is never reused */
	uint64_t emptied_lsn; /* log_lsn when reclaim had moved everything out, or 0 */
	uint32_t place;	      /* in the file */
	uint32_t live_blocks;
	uint32_t syncs; /* that began while it was the newest */
	struct list zeroes, catalogue;
	struct buf manifests;	     /* until they have gone to RocksDB */
	struct log_entry *entries[]; /* the live entry in each slot, or NULL */
};

struct log_zero {
	struct log_entry entry;
	struct link link;
};

struct catalogue_record {
	struct table_link by_key;
	struct link link;
	uint64_t key;
	struct buf value;
};

struct log_batch {
	struct disk_op op;
	struct log *log;
	struct link link;
	struct timer retry;
	struct manifest_writer writer;
	uint64_t position;
	uint16_t data_blocks;
	bool written;
	unsigned staged_count;
	/* These two come last, because opening a batch does not clear them. */
	struct iovec iov[1 + BATCH_BLOCKS_MAX];	 /* its blocks, each in op.data or else in a staged write */
	struct staged *staged[BATCH_BLOCKS_MAX]; /* references */
};

/* A record that recovery found, until its stream is replayed. */
struct found_record {
	struct record record;
	uint64_t position; /* of its first block, or of its batch */
	uint32_t slot;
};

struct log {
	struct loop *loop;
	struct disk *disk;
	struct meta *meta;
	struct space *space;
	struct read_cache *read_cache;
	struct grace *grace;
	struct super super;
	uint64_t next_seq;

	struct list segments; /* oldest first */
	struct log_segment *newest;
	struct log_segment *first_unsaved; /* the first whose manifests RocksDB lacks */
	struct log_segment **by_place;
	uint32_t next_place; /* of the segment after the newest, taken early so that headers can name it */
	uint32_t reserve_segments; /* that guests may not use, so that reclaim has room */
	uint64_t live_blocks, live_blocks_max, zero_count, catalogue_bytes;
	struct table catalogue;
	uint64_t reserved_run; /* the fiber_run_id for which room was last reserved */
	struct pool batches;
	struct slab entries, buffers;

	/* Positions, with synced <= written <= end. */
	uint64_t end, written, synced;
	uint64_t lsn;		  /* just past the start of the last batch that has records */
	uint64_t recorded_synced; /* the highest `synced` that a batch has recorded */
	struct log_batch *open;	  /* the batch that is gathering records, or NULL */
	struct list in_flight;
	uint8_t last_manifest[MANIFEST_BYTES_MAX];
	size_t last_manifest_len;
	struct task closer, notifier;

	struct list written_waiters, sync_waiters, room_waiters;
	struct disk_op sync_op;
	uint64_t syncing_to;	      /* 0 while no sync runs */
	uint64_t batches_since_flush; /* those with records, since a lone guest last flushed */
	uint64_t flush_streak;	      /* how many of its flushes in a row came after exactly one batch */
	struct timer idle, saver;
	struct waitq changed;
	struct task *on_growth;

	bool started, failed, reclaiming, prewriting;
	bool eager;		 /* the simulator makes the next round of reclaim take all it can */
	uint64_t reclaim_below;	 /* segments with lower numbers must be reclaimed, whatever it costs */
	uint64_t round_began_ns; /* while reclaiming */
	uint64_t gap;
	char problem[200];

	VEC(struct found_record) found;
	VEC(uint8_t *) found_manifests;
};

static inline uint64_t log_segment_start(const struct log *log, const struct log_segment *segment)
{
	return segment->number * log->space->segment_blocks;
}

/*
 * Where the next batch starts after one that ends at position. A segment's last block is skipped, since a
 * header there would have no room for data.
 */
static inline uint64_t log_align(const struct log *log, uint64_t position)
{
	return position + ((position + 1) % log->space->segment_blocks == 0);
}

/* log_append.c */
void log_append_init(struct log *log);
struct log_segment *log_segment_add(struct log *log, uint64_t number, uint32_t place);
/*
 * Returns the open batch, after starting a new one if it lacks room for these manifest bytes or this block.
 */
struct log_batch *log_batch_for(struct log *log, size_t manifest_bytes, bool block);
void log_batch_close(struct log *log);
void log_append_empty(struct log *log);
/* Whether the log would be large and mostly garbage even with slack_segments fewer. */
bool log_is_bloated(const struct log *log, uint32_t slack_segments);
/* Whether reclaim has room to append. */
bool log_can_move(const struct log *log);
void log_move_block(struct log *log, struct log_entry *entry, const void *data);
void log_move_zero(struct log *log, struct log_zero *zero);

/* log_entry.c */
struct log_entry *log_entry_new(struct log *log, struct log_stream *stream, const struct record *record,
				uint64_t word);
void log_entry_place(struct log *log, struct log_entry *entry, uint32_t slot);
void log_entry_unplace(struct log *log, struct log_entry *entry);

/* log_catalogue.c */
/* Appends a record with no reservation, for reclaim, which has segments of its own to move records into. */
void log_catalogue_move(struct log *log, uint64_t key, const struct buf *value);
/* Updates only the copy in memory, and lists the record in this segment. */
void log_catalogue_remember(struct log *log, struct log_segment *segment, uint64_t key, const void *value,
			    size_t len);

/* log_sync.c */
void log_sync_init(struct log *log);
/* Has the log look again, later in this turn, at its waiters and at whether to sync or reclaim. */
void log_notify(struct log *log);
void log_fail(struct log *log, const char *doing, int res);
/* Waits until RocksDB has been given the manifests of every full segment that is synced. */
void log_wait_manifests_saved(struct log *log);
/* Waits until the log is synced and RocksDB has been given every manifest. */
void log_settle(struct log *log);

/* log_reclaim.c */
void log_reclaim_if_due(struct log *log);

/* log_recover.c */
/* Fails only if the cache file cannot be written. */
int log_recover(struct log *log, bool meta_was_lost);
void log_recovery_end(struct log *log);
