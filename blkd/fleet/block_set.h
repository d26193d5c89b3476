/* The stored blocks of a map, or of its hot set, to be gone through in batches. Every call waits. */
#pragma once

#include "blkd/hot/set.h"
#include "blkd/layer/layer.h"

struct block_set_name {
	struct map_root map, hot;
	bool hot_only;
};

struct block_set {
	struct layers *layers;
	struct hot_set set;
	VEC(struct block_ptr) leaves; /* of a whole map */
	VEC(struct block_ptr) blocks; /* of a hot set */
};

/* It has to be closed even if this fails. It loads only the hot set's list, and the map's upper pages. */
int block_set_open(struct layers *layers, const struct block_set_name *name, struct block_set *out,
		   struct err *err);
/* For a hot set: looks its blocks up in the map, which block_set_each needs. */
int block_set_resolve(struct block_set *block_set, const struct block_set_name *name, struct err *err);
void block_set_close(struct block_set *block_set);
#define AUTO_BLOCK_SET __attribute__((cleanup(block_set_close)))

struct block_set_visit {
	/* Gets only refs of stored blocks. */
	int (*visit)(void *arg, const struct block_ptr *ptrs, size_t count, struct err *err);
	void *arg;
	size_t batch_mib, width; /* the most data in a batch, and batches at once */
};

int block_set_each(const struct block_set *block_set, const struct block_set_visit *how, struct err *err);
