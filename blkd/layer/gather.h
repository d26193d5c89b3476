/*
 * Gathers the blocks of a pack from frozen layers. It is called on a fiber of the owner thread, and leaves
 * the copying and the checksums to a worker.
 */
#pragma once

#include "blkd/layer/layer.h"

enum gather_outcome {
	GATHER_PENDING,
	GATHER_DATA,
	GATHER_ZERO,
	GATHER_DAMAGED,
};

struct gather_block {
	struct layer *layer;
	uint64_t number;
	enum gather_outcome outcome; /* starts as GATHER_PENDING */

	/* Private: where the log has the whole block, or 0, and its checksum. */
	uint32_t slot;
	uint64_t sum;
};

/*
 * Reads the blocks, and may wait. `data` is aligned and has room for them all. It receives those whose
 * outcome is GATHER_DATA, in their order and with no gaps.
 */
int gather_blocks(struct layers *layers, struct gather_block *blocks, size_t count, uint8_t *data,
		  struct err *err);

/* The log entry that holds all of the block's data, or NULL if no single entry does. */
const struct log_entry *gather_whole_entry(const struct layer *layer, uint64_t block);
