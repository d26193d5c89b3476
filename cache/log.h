/*
 * The write log: a queue of recycled segments in the cache file. It belongs to the loop's thread.
 *
 * It holds two things. Entries are guests' blocks and zeroed ranges. Each has a sequence number, belongs to
 * the stream of one layer, and lives while somebody has a reference to it. Catalogue records are small values
 * under keys, by which the node keeps its catalogue in the same order as the data.
 *
 * Space is reclaimed only from the oldest segment, after moving whatever still lives there. So the old value
 * of an erased record can never outlast the erasure. After any crash, the log is a prefix of what was
 * appended, and has everything that was synced.
 */
#pragma once

#include "base/iov.h"
#include "base/shared.h"
#include "cache/batch.h"
#include "cache/staging.h"

struct log;

struct log_stream {
	uint64_t id;
	uint64_t live_blocks, live_zeroes;
	uint64_t refcount;
};

/*
 * Queue threads read entries too. So an entry is freed after a grace period, and its changes are
 * SHARED_STOREs.
 */
struct log_entry {
	uint64_t seq;
	uint64_t at;   /* the block's number; for a zeroed range, its first sector */
	uint64_t word; /* the block's checksum; for a zeroed range, its number of sectors */
	struct log_stream *stream;
	uint32_t slot; /* where it lies in the file; it changes when reclaim moves the entry */
	uint32_t refcount;
	uint8_t kind;	   /* enum record_kind */
	uint8_t sectors;   /* a mask of the block's valid sectors */
	bool is_unwritten; /* its batch has yet to be written to the file */
};

/* Sequence numbers, stream ids and catalogue keys all come from this one rising counter. */
uint64_t log_next_seq(struct log *log);

struct log_stream *log_stream_new(uint64_t id);
void log_stream_decref(struct log_stream *stream);

void log_entry_free(struct log *log, struct log_entry *entry);
uint64_t log_entries_memory_bytes(const struct log *log);

static inline void log_entry_decref(struct log *log, struct log_entry *entry)
{
	ASSERT(entry->refcount > 0);
	if (--entry->refcount == 0)
		log_entry_free(log, entry);
}

/* The slot from which a block can be read, or 0 until its batch has been written. Any thread may ask. */
static inline uint32_t log_entry_readable_slot(const struct log_entry *entry)
{
	uint32_t slot = SHARED_LOAD(entry->slot);

	return SHARED_LOAD(entry->is_unwritten) ? 0 : slot;
}

/* Whether the slot still holds a live entry with this checksum. */
bool log_slot_holds(const struct log *log, uint32_t slot, uint64_t sum);

enum log_user {
	LOG_GUEST,
	LOG_CONTROL, /* catalogue records, which are still let in when guests must wait */
};

/* The three appends below need room for LOG_GUEST. Each returns an entry with one reference. */
bool log_has_room(const struct log *log, enum log_user user);
/* Copies the sectors in the mask, which must be adjacent, from offset `from` of the source. */
struct log_entry *log_append_block(struct log *log, struct log_stream *stream, uint64_t seq, uint64_t block,
				   uint8_t sectors, struct iov_cursor *source, size_t from);
/* Appends a staged block with no copy. The log keeps a reference to `staged` until the block is written. */
struct log_entry *log_append_staged(struct log *log, struct log_stream *stream, uint64_t seq, uint64_t block,
				    struct staged *staged, size_t index);
struct log_entry *log_append_zero(struct log *log, struct log_stream *stream, uint64_t sector,
				  uint64_t count);

/*
 * Putting or erasing a catalogue record cannot fail or wait, so a fiber first reserves room. A reservation is
 * good for half a segment of records, and ends when the fiber next waits, because others may use the room
 * meanwhile. Appending without one fails an assertion. A log that has failed writes nothing, and needs none.
 */

/* Waits for room. It fails at the fiber's deadline, and with -EIO if the log has failed. */
int log_reserve(struct log *log, struct err *err);
/* Like log_reserve, but succeeds on a failed log. Commits use it, to get data off a dying device. */
int log_reserve_unless_failed(struct log *log, struct err *err);
/* Waits for room however long that takes, for a record of something that has already happened. */
void log_reserve_without_deadline(struct log *log);
/* Reserves room if there is some now. It never waits. */
bool log_try_reserve(struct log *log);

/* The value is not empty, and has at most CATALOGUE_RECORD_BYTES_MAX bytes. */
void log_catalogue_put(struct log *log, uint64_t key, const struct buf *value);
void log_catalogue_erase(struct log *log, uint64_t key);
/* Drops a record without logging an erasure, so it may reappear after a restart. */
void log_catalogue_forget(struct log *log, uint64_t key);
/* Visits the records in order of key. The callback must not put records. */
void log_catalogue_each(struct log *log, void (*visit)(void *arg, uint64_t key, struct reader value),
			void *arg);
/* False if the catalogue would take so much of the log that no new volume or snapshot should be made. */
bool log_catalogue_fits(const struct log *log, size_t more_bytes);

/* done runs once, later: with 0, or with -EIO when the log has failed for good. */
struct log_waiter {
	void (*done)(struct log_waiter *waiter, int res);
	uint64_t lsn;
	bool alone; /* a hint: nobody else is being served, so the thread may sync early and poll */
	struct link link;
};

/* The log position (LSN) that covers all that has been appended so far. The calls below take it. */
uint64_t log_lsn(const struct log *log);
bool log_is_synced(const struct log *log, uint64_t lsn);
void log_await_written(struct log *log, struct log_waiter *waiter, uint64_t lsn);
void log_await_synced(struct log *log, struct log_waiter *waiter, uint64_t lsn);
/* Calls the waiter when there is room for LOG_GUEST. Waiters are served in order. */
void log_await_room(struct log *log, struct log_waiter *waiter);

/* Waits until all that has been appended so far is synced. */
int log_sync(struct log *log, struct err *err);

struct log_usage {
	uint64_t headroom_bytes; /* what guests may append before reclaim has to give segments back */
	uint64_t stuck_ns;	 /* while reclaim runs, how long its present round has taken */
	uint64_t span_bytes, live_bytes, live_max_bytes; /* in all; without garbage; the limit on that */
	bool full; /* live data is at its limit, so writes wait for a checkpoint */
	bool failed;
	bool reclaiming;
	const char *problem; /* what is wrong with the log, or an empty string */
};

struct log_usage log_usage(const struct log *log);
/* The task is deferred whenever the log fills a segment or turns a writer away. */
void log_watch_growth(struct log *log, struct task *task);

/* For start-up, between cache_open and cache_start: hands over one stream's entries, oldest first. */
void log_replay(struct log *log, struct log_stream *stream, void (*apply)(void *arg, struct log_entry *entry),
		void *arg);
/* The position of the last gap, where damage destroyed records and unknown writes are missing; or 0. */
uint64_t log_last_gap(const struct log *log);
