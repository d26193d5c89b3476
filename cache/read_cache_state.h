/* The read cache's state and internal calls, shared by its own files and cache.c. */
#pragma once

#include "cache/block_table.h"

/* As in S3-FIFO: new blocks are on probation, and move to the main queue if they are used again. */
enum read_cache_queue {
	QUEUE_PROBATION,
	QUEUE_MAIN,
	QUEUE_PINNED, /* segments that are full of pinned blocks */
	QUEUES
};

struct read_cache_segment {
	struct link queued, unsaved;
	enum read_cache_queue queue;
	uint32_t valid_blocks, pinned_blocks;
	uint32_t writers;     /* writes under way, which eviction must wait for */
	uint32_t pin_renewal; /* the renewal that its slots' SLOT_PIN_RENEWED flags refer to */
};

/* The segment that is being filled for one queue. It joins the queue when it is full. */
struct read_cache_filler {
	uint32_t place; /* 0 for none */
	uint32_t used;
};

struct read_cache {
	struct block_table *table;
	uint8_t gap[64]; /* other threads read only `table`, whose cache line should stay unchanged */
	struct disk *disk;
	struct meta *meta;
	struct space *space;
	uint16_t *ghosts; /* fingerprints of blocks lately evicted from probation */
	uint32_t ghost_count;
	bool has_ghosts;
	struct read_cache_segment *segments;
	struct list queues[QUEUES], unsaved;
	size_t queue_len[QUEUES];
	struct read_cache_filler fillers[QUEUES];
	uint64_t valid_blocks, pinned_blocks;
	uint32_t pin_renewal;
	struct task space_taken;
	struct timer saver;
	bool evicting;
	VEC(uint32_t) unloaded; /* segments whose index is yet to be read */
	struct waitq loaded;
	struct list load_waiters;
};

static inline uint32_t read_cache_place_of(const struct read_cache *read_cache,
					   const struct read_cache_segment *segment)
{
	return (uint32_t)(segment - read_cache->segments);
}

static inline struct read_cache_segment *read_cache_segment_of(const struct read_cache *read_cache,
							       uint32_t slot)
{
	return &read_cache->segments[slot / read_cache->space->segment_blocks];
}

/*
 * A segment that is more than 7/8 pinned is kept as it is, since copying its blocks would gain little room.
 */
static inline bool read_cache_is_dense_with_pins(const struct read_cache *read_cache,
						 const struct read_cache_segment *segment)
{
	return segment->pinned_blocks > read_cache->space->segment_blocks / 8 * 7;
}

/* read_cache_pin.c. A pin is made of the SLOT_PIN flags, and is 0 for a block that is not pinned. */
uint8_t read_cache_pin_at(const struct read_cache *read_cache, uint32_t slot);
void read_cache_set_pin(struct read_cache *read_cache, uint32_t slot, uint8_t pin);

/* read_cache.c */
void read_cache_drop_slot(struct read_cache *read_cache, uint32_t slot);
void read_cache_drop_segment(struct read_cache *read_cache, uint32_t place);
void read_cache_add_ghost(struct read_cache *read_cache, struct block_addr addr);
bool read_cache_has_ghost(const struct read_cache *read_cache, struct block_addr addr);

/* read_cache_fill.c */
void read_cache_enqueue(struct read_cache *read_cache, uint32_t place, enum read_cache_queue queue);
/* Returns a segment that has no blocks to the free pool. */
void read_cache_release(struct read_cache *read_cache, uint32_t place);
void read_cache_evict_if_short(struct task *task);

/* read_cache_index.c */
/* Schedules the segment's part of the index to be saved. */
void read_cache_changed(struct read_cache *read_cache, struct read_cache_segment *segment);
