/* What the read cache's own files share. */
#pragma once

#include "cache/clean.h"

/* As in S3-FIFO: new blocks are on probation, and move to the main queue if they are used again. */
enum clean_queue {
	QUEUE_PROBATION,
	QUEUE_MAIN,
	QUEUE_PINNED, /* segments that are full of pinned blocks */
	QUEUES
};

/* Below these, a pin has the round in which it was set. */
enum {
	PIN_SET = 0x40,
	PIN_LASTING = 0x80
};

struct clean_slot {
	struct clean_block block;
	uint32_t next; /* in its hash chain */
	uint8_t uses, pin;
	bool valid;
};

struct clean_segment {
	struct link queued, unsaved;
	enum clean_queue queue;
	uint32_t valid_blocks, pinned_blocks;
	uint32_t writers;
};

struct clean_filler {
	uint32_t place; /* 0 for none */
	uint32_t used;
};

struct clean_prefault {
	struct work work;
	size_t from_slot, to_slot; /* equal unless a worker is at them */
};

struct clean {
	struct disk *disk;
	struct meta *meta;
	struct space *space;
	struct clean_slot *slots;
	uint32_t *chains;
	uint16_t *ghosts; /* fingerprints of what left probation lately */
	size_t chain_mask;
	uint32_t found_slot;
	uint32_t top_slot; /* the highest that has been used */
	struct clean_segment *segments;
	struct list queues[QUEUES], unsaved;
	size_t queue_len[QUEUES];
	struct clean_filler fillers[QUEUES];
	uint64_t valid_blocks, pinned_blocks, pin_round;
	struct task space_taken;
	struct timer saver;
	struct clean_prefault prefault;
	bool evicting;
	VEC(uint32_t) unloaded; /* segments whose index is yet to be read */
	struct waitq loaded;
	struct list load_waiters;
};

static inline uint32_t clean_place_of(const struct clean *clean, const struct clean_segment *segment)
{
	return (uint32_t)(segment - clean->segments);
}

static inline bool clean_is_dense_with_pins(const struct clean *clean, const struct clean_segment *segment)
{
	return segment->pinned_blocks > clean->space->segment_blocks / 8 * 7;
}

/* clean_pin.c */
void clean_set_pin(struct clean *clean, uint32_t slot, uint8_t pin);

/* clean.c */
void clean_drop_slot(struct clean *clean, uint32_t slot);
void clean_remember(struct clean *clean, struct block_addr addr);
bool clean_remembers(const struct clean *clean, struct block_addr addr);

/* clean_fill.c */
void clean_enqueue(struct clean *clean, uint32_t place, enum clean_queue queue);
void clean_evict_if_short(struct task *task);

/* clean_prefault.c */
void clean_prefault_if_due(struct clean *clean);

/* clean_index.c */
void clean_changed(struct clean *clean, struct clean_segment *segment);
