/*
 * A queue thread copies a guest's write into buffers of its own, and computes the checksums. The log then
 * writes from those buffers, so its thread never touches the bytes. A stager belongs to its loop's thread.
 */
#pragma once

#include <stdatomic.h>

#include "base/iov.h"
#include "base/slab.h"
#include "cache/disk.h"

struct stager {
	struct loop *loop;
	struct slab blocks;
	uint64_t bytes, max_bytes; /* any thread may read `bytes` */
};

/* The blocks of one write. They do not change, and any thread may read them. */
struct staged {
	struct stager *stager;
	atomic_uint refcount;
	struct task freer;
	size_t count;
	struct staged_block {
		uint8_t *data;
		uint64_t sum;
	} blocks[];
};

void stager_init(struct stager *stager, struct loop *loop, uint64_t max_bytes, const struct disk *disk);
/* Returns a copy of the first `count` blocks, with a reference; or NULL if the stager's memory is used up. */
struct staged *stager_copy(struct stager *stager, struct iov_cursor from, size_t count);
/* Any thread may call it. staged may be NULL. */
void staged_decref(struct staged *staged);
