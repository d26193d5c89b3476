/*
 * The state that all of a node's reads share, on the I/O thread. Only read.c and hits.c change it. It is
 * declared here so that struct layers can embed it, which saves each cached read from following a pointer.
 */
#pragma once

#include "base/pool.h"
#include "base/slab.h"
#include "blkd/types.h"

/* The memory of the reads that are in progress. Private to read.c. */
struct read_memory {
	uint64_t max_bytes; /* for parts and their buffers together; 0 for no bound */
	struct pool parts;
	struct slab small_buffers, large_buffers; /* for parts of one block, and of several */
	uint64_t buffer_bytes;			  /* in use */
	struct list bufferless_parts;		  /* waiting for a buffer, oldest first */
};

struct read_stats {
	uint64_t blocks_read[TIERS]; /* on demand, by where each block was found */
	uint64_t misses;	     /* blocks and map pages that a read had to wait for */
	uint64_t damaged_blocks;     /* one for each read that failed */
};
