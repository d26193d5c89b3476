/*
 * Fetches more than a guest has asked for when it misses the cache: ahead of it if it reads in sequence, and
 * around the miss if its disk has no recorded hot set. It belongs to the owner thread.
 */
#pragma once

#include "blkd/io/io.h"

/* A run of sequential reads, as it stood after one of them. */
struct run {
	uint64_t number; /* counts a disk's runs, from 1 */
	uint64_t next_offset, bytes;
};

/* One disk's state. A zeroed struct is idle. */
struct ahead {
	uint64_t missed_run; /* the number of the last run that missed the cache; any thread may read it */
	uint64_t offset;     /* how far that run has been read ahead */
	struct list reads;   /* in flight, of this run and of abandoned ones */
	unsigned read_count;
	uint64_t around_bytes; /* what is left of the budget for fetching around misses */
};

struct attachment;

void run_add(struct run *run, uint64_t offset, uint64_t len);
/* Whether ahead_follow has to hear of this read even if it hits. Any thread may ask. */
bool ahead_is_following(const struct ahead *ahead, const struct run *run);
/* Gives a disk that has just been attached its budget for fetching around misses. */
void ahead_allow_around(struct attachment *attachment);
/* Call these once a guest's read has started; ahead_fetch_around only if it has missed. */
void ahead_fetch_around(struct attachment *attachment, const struct run *run, uint64_t offset);
void ahead_follow(struct attachment *attachment, const struct run *run, bool has_missed);
void ahead_abort(struct ahead *ahead);
