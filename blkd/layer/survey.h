/*
 * Makes hints for blocks that this node did not upload. A map has no checksums, so they come from the read
 * cache. Both calls run on fibers of the owner thread, and may wait for the store.
 */
#pragma once

#include "blkd/layer/hints.h"
#include "blkd/layer/layer.h"

enum {
	KEY_CHECK_PACKS = 256 /* remembered at once; a miss costs one small request */
};

/*
 * A volume keeps its old blocks when its key changes, and a pointer says only whether its frame is encrypted.
 * All frames of a pack have one key, so this fetches one frame of each. Zero it, and set the first two
 * fields.
 */
struct key_check {
	struct layers *layers;
	uint64_t key_id;
	struct {
		struct pack_id id;
		bool has_key;
	} packs[KEY_CHECK_PACKS];
};

/* Returns 1 if the block is stored under the key, 0 if it is not or is damaged, or a negative errno. */
int key_check_block(struct key_check *check, const struct block_ptr *ptr, struct err *err);

/* Reads all of a published layer, and saves hints in the lineage for its blocks that are under the key. */
int survey_layer(struct layers *layers, struct layer *layer, uint64_t lineage, uint64_t key_id,
		 struct err *err);
