/* Reads ahead of a guest that reads in sequence and has missed the cache. It belongs to the owner thread. */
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
};

struct attachment;

void run_add(struct run *run, uint64_t offset, uint64_t len);
/* Whether ahead_follow has to hear of this read even if it hits. Any thread may ask. */
bool ahead_is_following(const struct ahead *ahead, const struct run *run);
/* Call it once a guest's read has started. */
void ahead_follow(struct attachment *attachment, const struct run *run, bool has_missed);
void ahead_abort(struct ahead *ahead);
