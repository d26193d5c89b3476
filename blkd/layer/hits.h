/*
 * The fast path for reads of whole blocks that are in the kernel's page cache. It runs on any I/O thread and
 * never waits. Whatever it cannot serve goes through read.h.
 */
#pragma once

#include "blkd/layer/layer.h"

enum {
	HITS_MAX = 64 /* blocks in one call; it bounds the arrays on the stack */
};

/* A request for one block. */
struct hit {
	const struct view *view; /* if it is NULL, the block is not served */
	uint64_t block;
	struct iov_cursor *to;
	uint64_t at; /* the offset in `to` at which the block goes */
	bool served;
	enum tier tier; /* where it was found, if it was served */
};

/*
 * Verifies and copies each block that is at hand, and sets its `served`. With in_order, it stops at the first
 * block that it cannot serve. Returns how many blocks it served.
 */
size_t hits_serve(const struct read_context *context, struct hit *hits, size_t count, bool in_order);
