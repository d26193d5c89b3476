/*
 * The cache file is divided into equal segments, each of which is free, the log's or the read cache's. This
 * is the pool of free segments, on the loop's thread.
 *
 * A segment's "place" is its index in the file, and a "slot" is a block's index in the file. Place 0 holds
 * the superblock, so 0 can stand for no place and no slot.
 */
#pragma once

#include "base/fiber.h"
#include "base/mem.h"
#include "base/shared.h"
#include "cache/disk.h"

enum {
	/* 2 MiB. Larger segments need less bookkeeping, but are reclaimed and evicted in coarser steps. */
	DEFAULT_SEGMENT_BLOCKS = 512,
	SPACE_KEPT_MIN = 5, /* more than the 4 free segments that guests need in order to write */
	REUSE_STAMPS = 1024 /* places share them, and a read that meets another place's is repeated */
};

struct space {
	uint32_t segment_blocks;
	uint32_t file_segments;
	uint32_t limit; /* places from here up are about to be cut off the file */
	uint32_t log_segments, log_segments_max;
	VEC(uint32_t) free; /* a stack, so that recycled segments go first */
	bool *is_free;	    /* by place, for assertions */
	bool *written;	    /* by place: it has been written, so it is more than preallocated space */
	struct waitq freed;
	struct task *on_taken, *on_freed; /* deferred by space_take and space_give */
	struct loop *loop;
	/*
	 * Counts the segments that are begun anew, and has each place's latest count. Any thread may read
	 * these.
	 */
	uint64_t reuses, reuse_stamps[REUSE_STAMPS];
};

void space_init(struct space *space, struct loop *loop, uint32_t segment_blocks, uint32_t file_segments,
		uint32_t limit);
/* Returns the place of a free segment. The pool must not be empty. */
uint32_t space_take(struct space *space);
void space_give(struct space *space, uint32_t segment);
/* How many free segments the read cache has to leave for the log. */
size_t space_kept_for_log(const struct space *space);

/* Call it before new blocks are written to a free segment. space_take does. */
void space_count_reuse(struct space *space, uint32_t place);

/*
 * A guest can make up a block that has the checksum of another. So a reader notes space_reuses before it
 * looks a slot up, and after copying the block asks whether the slot may have got new contents since.
 */
static inline uint64_t space_reuses(const struct space *space)
{
	return SHARED_LOAD(space->reuses);
}

static inline bool space_was_reused(const struct space *space, uint32_t slot, uint64_t reuses)
{
	return space_reuses(space) != reuses &&
	       SHARED_LOAD(space->reuse_stamps[slot / space->segment_blocks % REUSE_STAMPS]) > reuses;
}

static inline uint64_t slot_offset(uint32_t slot)
{
	return (uint64_t)slot * BLOCK_BYTES;
}

static inline size_t space_segment_bytes(const struct space *space)
{
	return (size_t)space->segment_blocks * BLOCK_BYTES;
}

/* Waits for the disk. Blocks that cannot be read come back as zeroes, which their checksums then reject. */
void space_read_segment(const struct space *space, struct disk *disk, uint32_t segment, uint8_t *out);
