/* The stored blocks of a map, or of its hot set, to be gone through in batches. Every call waits. */
#pragma once

#include "blkd/hot/set.h"

struct stock_name {
	struct map_root map, hot;
	bool hot_only;
};

struct leaf {
	struct block_ptr ptr;
	uint64_t first_block;
};

struct stock {
	struct layers *layers;
	struct hot_set set;
	VEC(struct leaf) leaves;      /* of a whole map */
	VEC(struct block_ptr) blocks; /* of a hot set */
};

/* It has to be closed even if this fails. It loads only the hot set's list, and the map's upper pages. */
int stock_open(struct layers *layers, const struct stock_name *name, struct stock *out, struct err *err);
/* For a hot set: looks its blocks up in the map, which stock_each needs. */
int stock_resolve(struct stock *stock, const struct stock_name *name, struct err *err);
void stock_close(struct stock *stock);
#define AUTO_STOCK __attribute__((cleanup(stock_close)))

struct stock_visit {
	/* Gets only refs of stored blocks. */
	int (*visit)(void *arg, const struct block_ptr *ptrs, size_t count, struct err *err);
	void *arg;
	size_t batch_mib, width; /* the most data in a batch, and batches at once */
};

int stock_each(const struct stock *stock, const struct stock_visit *how, struct err *err);
