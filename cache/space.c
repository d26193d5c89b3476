/* Keeps the stack of free segments, and sets how the log and the read cache divide the file. */
#include "cache/space.h"

#include <string.h>

#include "base/check.h"

enum {
	READ_TRIES = 5 /* for each block, since an error may be transient */
};

void space_init(struct space *space, struct loop *loop, uint32_t segment_blocks, uint32_t file_segments,
		uint32_t limit)
{
	*space = (struct space){
		.loop = loop,
		.segment_blocks = segment_blocks,
		.file_segments = file_segments,
		.limit = limit,
		/* An eighth is assured to the read cache, so cold reads go on when the log is full. */
		.log_segments_max = limit - 1 - MAX(limit / 8, 4),
		.is_free = mem_zalloc(file_segments, sizeof(bool)),
		.written = mem_zalloc(file_segments, sizeof(bool)),
	};
}

void space_count_reuse(struct space *space, uint32_t place)
{
	SHARED_STORE(space->reuse_stamps[place % REUSE_STAMPS], space->reuses + 1);
	SHARED_ADD(space->reuses, 1);
}

uint32_t space_take(struct space *space)
{
	uint32_t segment;

	ASSERT(space->free.len > 0);
	segment = space->free.items[--space->free.len];
	ASSERT(space->is_free[segment] && segment < space->limit);
	space->is_free[segment] = false;
	space->written[segment] = true;
	space_count_reuse(space, segment);
	loop_defer(space->loop, space->on_taken);
	return segment;
}

void space_give(struct space *space, uint32_t segment)
{
	ASSERT(segment > 0 && segment < space->file_segments && !space->is_free[segment]);
	space->is_free[segment] = segment < space->limit;
	if (segment < space->limit)
		vec_push(&space->free, segment);
	waitq_wake(&space->freed);
	loop_defer(space->loop, space->on_freed);
}

/*
 * Eviction takes time, so beyond the minimum the log gets 1/64 of the file, up to 32 segments, to absorb a
 * burst of writes. It never needs more than it may still grow by.
 */
size_t space_kept_for_log(const struct space *space)
{
	uint32_t unused = space->log_segments_max - MIN(space->log_segments, space->log_segments_max);

	return MIN(SPACE_KEPT_MIN + MIN(space->limit / 64, 32), unused);
}

void space_read_segment(const struct space *space, struct disk *disk, uint32_t segment, uint8_t *out)
{
	uint32_t first = segment * space->segment_blocks;

	if (disk_call(disk, DISK_READ, out, space_segment_bytes(space), slot_offset(first)) == 0)
		return;
	for (uint32_t i = 0; i < space->segment_blocks; i++, out += BLOCK_BYTES) {
		int tries = 0;

		while (tries < READ_TRIES &&
		       disk_call(disk, DISK_READ, out, BLOCK_BYTES, slot_offset(first + i)) < 0)
			tries++;
		if (tries == READ_TRIES)
			memset(out, 0, BLOCK_BYTES);
	}
}
