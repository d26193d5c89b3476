/*
 * A block set is all the stored blocks of a map, or only those in its hot set. Warming, pinning, evicting and
 * `residency` go through one in batches. A set belongs to one fiber of the owner thread, and the calls that
 * take an err may wait for the store.
 */
#pragma once

#include "blkd/hot/set.h"
#include "blkd/layer/layer.h"

/* Says which blocks a set has. */
struct block_set_name {
	struct map_root map, hot;
	bool hot_only;
	/* If this names a node, a whole map is narrowed to what that node has packed after this address. */
	struct block_addr after;
};

struct block_set {
	struct layers *layers;
	struct block_addr after;
	struct hot_set set;
	VEC(struct block_ptr) leaves; /* for a whole map: its leaf pages */
	VEC(struct block_ptr) blocks; /* with hot_only: the hot set's blocks, once resolved */
};

/* Loads only the hot set's list and the map's pages above the leaves. Close the set even if this fails. */
int block_set_open(struct layers *layers, const struct block_set_name *name, struct block_set *out,
		   struct err *err);
/* With hot_only, looks the hot set's blocks up in the map. Call it before block_set_each. */
int block_set_resolve(struct block_set *block_set, const struct block_set_name *name, struct err *err);
void block_set_close(struct block_set *block_set);
#define AUTO_BLOCK_SET __attribute__((cleanup(block_set_close)))

struct block_set_visit {
	/* Receives only pointers to stored blocks: no holes and no lost blocks. */
	int (*visit)(void *arg, const struct block_ptr *ptrs, size_t count, struct err *err);
	void *arg;
	size_t batch_mib, width; /* the most data in one batch; the most batches at once */
};

int block_set_each(const struct block_set *block_set, const struct block_set_visit *how, struct err *err);
