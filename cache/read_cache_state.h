/* The read cache's state and internal calls, shared by its own files and cache.c. */
#pragma once

#include "cache/block_table.h"

enum {
	/*
	 * The segments, and the buckets of the directory, that are handled in one turn, which guests wait
	 * for.
	 */
	LOADS_AT_ONCE = 32,
	BUCKETS_AT_ONCE = 32
};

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
	uint16_t life;	      /* chosen anew when it gets its first block; see read_cache_directory.c */
	bool is_unlisted;     /* it has blocks that the directory does not know of yet */
};

/* The segment that is being filled for one queue. It joins the queue when it is full. */
struct read_cache_filler {
	uint32_t place; /* 0 for none */
	uint32_t used;
};

struct places {
	VEC(uint32_t) list;
};

struct directory {
	uint32_t buckets;
	bool is_whole; /* RocksDB has a directory of all the saved index, and not only of the part loaded so
			  far */
	bool is_updating;
	VEC(uint32_t) unlisted; /* places */
	struct timer timer;
	struct waitq updated;
};

struct loader {
	VEC(uint32_t)
	backlog;	   /* places to load, from the last to the first; some have been loaded out of turn */
	bool *is_unloaded; /* by place */
	bool *is_known;	   /* by bucket of the directory: its segments have been loaded */
	bool is_overdue;   /* there is no directory, and reads have waited long enough for the whole index */
	struct list askers, load_waiters;
	struct waitq asked, loaded;
};

struct read_cache {
	struct block_table *table;
	uint8_t gap[64]; /* other threads read only `table`, whose cache line should stay unchanged */
	struct cache_disks disks;
	struct devices *devices;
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
	uint32_t moved_place; /* the last segment that went from the cache file to a device */
	struct directory directory;
	struct loader loader;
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

/* The segments of the cache file and of the devices in use. */
static inline uint32_t read_cache_places(const struct read_cache *read_cache)
{
	return read_cache->space->limit + read_cache->devices->places;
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
/* As read_cache_adopt, but the directory is not told. */
void read_cache_enter(struct read_cache *read_cache, const struct read_cache_block *blocks, size_t count,
		      uint32_t slot);
void read_cache_drop_slot(struct read_cache *read_cache, uint32_t slot);
void read_cache_drop_segment(struct read_cache *read_cache, uint32_t place);
void read_cache_add_ghost(struct read_cache *read_cache, struct block_addr addr);
bool read_cache_has_ghost(const struct read_cache *read_cache, struct block_addr addr);

/* read_cache_fill.c */
void read_cache_enqueue(struct read_cache *read_cache, uint32_t place, enum read_cache_queue queue);
/* Puts the segment that is being filled for this queue in the queue, full or not. */
void read_cache_seal_filler(struct read_cache *read_cache, enum read_cache_queue queue);
/* Returns a segment that has no blocks to the free pool. */
void read_cache_release(struct read_cache *read_cache, uint32_t place);
void read_cache_evict_if_short(struct task *task);

/* read_cache_index.c */
/* Schedules the segment's part of the index to be saved. */
void read_cache_changed(struct read_cache *read_cache, struct read_cache_segment *segment);
/* Reads the saved index of up to LOADS_AT_ONCE segments, and returns how many had one. Waits for RocksDB. */
size_t read_cache_read_index(struct read_cache *read_cache, const uint32_t *places, size_t count);
/* Deletes the saved index of devices that are gone for good, and with `of_file` the cache file's. */
void read_cache_prune_index(struct read_cache *read_cache, bool of_file);

/* read_cache_directory.c */
/* Waits for RocksDB. */
void directory_open(struct read_cache *read_cache);
/* Schedules the segment's blocks to be entered in the directory. */
void directory_add(struct read_cache *read_cache, uint32_t place);
/* Call it when the index has been loaded. */
void directory_review(struct read_cache *read_cache);
/* Before a stop: waits a short time for what is scheduled. */
void directory_settle(struct read_cache *read_cache);
uint32_t directory_bucket_of(const struct read_cache *read_cache, struct block_addr addr);
/* Adds the places that up to BUCKETS_AT_ONCE buckets list, some of which may be 0. Waits for RocksDB. */
void directory_look_up(struct read_cache *read_cache, const uint32_t *buckets, size_t count,
		       struct places *out);
