/* The short way for reads of whole blocks that are in memory. What it cannot serve goes through read.h. */
#pragma once

#include "blkd/layer/layer.h"

enum {
	HITS_MAX = 64
};

struct hit {
	const struct layer *layer;
	uint64_t block;
	struct iov_cursor *to;
	uint64_t at;	/* in those buffers */
	bool is_demand; /* and so counted */
	bool served;
};

/*
 * Verifies and copies each block that needs no wait, and marks it as served. With `in_order` it stops at
 * the first that it cannot serve. Returns how many it served.
 */
size_t hits_serve(struct layers *layers, struct hit *hits, size_t count, bool in_order);
