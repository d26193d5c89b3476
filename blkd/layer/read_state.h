/*
 * The state that reads share. Only read.c changes it. It is declared here so that struct layers can embed it.
 */
#pragma once

#include "base/pool.h"
#include "base/slab.h"
#include "blkd/types.h"

/* The memory of one thread's reads. Private to read.c. */
struct read_memory {
	uint64_t max_bytes; /* for parts and their buffers together; 0 for no bound */
	struct pool parts;
	struct slab small_buffers, large_buffers; /* for parts of one block, and of several */
	uint64_t part_bytes, buffer_bytes;	  /* in use; any thread may read these */
	struct list bufferless_parts;		  /* waiting for a buffer, oldest first */
};

/* What one thread reads with. */
struct read_context {
	struct layers *layers;
	struct cache_disks disks; /* that thread's handles */
	struct read_memory memory;
};

/* These belong to the owner thread. */
struct read_stats {
	uint64_t blocks_read[TIERS]; /* by commands, on demand; blkd/io counts those of guests */
	uint64_t misses;	     /* blocks and map pages that a read had to wait for */
	uint64_t damaged_blocks;     /* one for each read that failed */
};
