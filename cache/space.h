/*
 * The cache file is cut into equal segments, which the log and the read cache take turns to own. This
 * is the pool of free ones. Segment 0 holds the superblock, so no block has slot 0.
 */
#pragma once

#include "base/fiber.h"
#include "base/mem.h"
#include "cache/disk.h"

enum {
	SPACE_KEPT_MIN = 5 /* free segments that the log needs to keep going */
};

struct space {
	uint32_t segment_blocks;
	uint32_t file_segments;
	uint32_t limit; /* those from here up are being given back to the file system */
	uint32_t log_segments, log_segments_max;
	VEC(uint32_t) free; /* a stack, so that recycled segments go first */
	bool *is_free;
	bool *written; /* for each segment: the file system has real blocks there */
	struct waitq freed;
	struct task *on_taken, *on_freed;
	struct loop *loop;
};

void space_init(struct space *space, struct loop *loop, uint32_t segment_blocks, uint32_t file_segments,
		uint32_t limit);
/* The pool must not be empty. */
uint32_t space_take(struct space *space);
void space_give(struct space *space, uint32_t segment);
/* How many free segments the read cache has to leave for the log. */
size_t space_kept_for_log(const struct space *space);

static inline uint64_t slot_offset(uint32_t slot)
{
	return (uint64_t)slot * BLOCK_BYTES;
}

static inline size_t space_segment_bytes(const struct space *space)
{
	return (size_t)space->segment_blocks * BLOCK_BYTES;
}

/* Waits. Blocks that cannot be read come back as zeroes, for their checksums to reject. */
void space_read_segment(const struct space *space, struct disk *disk, uint32_t segment, uint8_t *out);
