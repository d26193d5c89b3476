/*
 * Reads a range of a layer from wherever each block is: the log, the read cache, a peer or the store. Every
 * block is verified before the caller sees it. A read belongs to the thread of its context.
 *
 * A queue thread reads through a viewer, and only from the log and the read cache. If it meets anything else,
 * damage included, its read ends with -EAGAIN and the owner thread has to repeat it.
 */
#pragma once

#include "blkd/layer/layer.h"

struct read_part;

/* The caller fills in the first group of fields, and keeps the struct alive until `done` is called. */
struct read {
	struct read_context *context;
	/*
	 * Points to the layer to read. It is followed again after each wait, because a freeze gives a volume
	 * a new active layer. If the layer has become NULL, the read is cancelled.
	 */
	struct layer *const *layer;
	const struct viewer *viewer; /* on a queue thread, in place of `layer` */
	uint64_t offset, len;	     /* whole sectors */
	struct iov_cursor to;	     /* with no buffers, the range is only brought into the read cache */
	enum bucket_priority priority;
	/* Called exactly once, possibly before read_start returns. */
	void (*done)(struct read *read, int res);
	struct err *err;   /* may be NULL; failures are logged too */
	const void *owner; /* on whose behalf its fetches queue; see base/fair.h */

	uint32_t blocks_read[TIERS]; /* where they were found; zero at the start */

	/* Private to read.c, and zero at the start. */
	bool paused;		     /* waiting for a map page, a part of the index, or the log's write */
	unsigned pending, bad_reads; /* parts in flight; passes that had to be repeated */
	int result;
	uint64_t done_len, redo_from; /* bytes looked up so far; where the next pass must start */
	struct block_addr asked_base; /* the map whose page it is waiting for */
	const struct page *leaf;      /* the leaf page used last; not valid after a wait */
	uint64_t leaf_index;
	uint64_t reuses;	/* space_reuses, from before the present lookups */
	struct read_part *open; /* the part that blocks are still being added to */
	struct list fetches;	/* parts that wait for a frame */
	struct page_waiter page_waiter;
	struct map_path path;
	struct log_waiter log_waiter;
	struct read_cache_waiter index_asker, index_waiter; /* for one part of the index, and for all of it */
};

void read_context_init(struct read_context *context, struct layers *layers, struct cache_disks disks,
		       uint64_t max_bytes);
/* Any thread may ask. */
uint64_t read_memory_bytes(const struct read_context *context);
void read_start(struct read *read);
/* Cancels the read. `done` follows with -ECANCELED as soon as no disk read is in flight, possibly at once. */
void read_abort(struct read *read);

/*
 * Reads on a fiber, and waits until the fiber's deadline at most. If out is NULL, it only fills the read
 * cache.
 */
int layer_read(struct layers *layers, struct layer *layer, uint64_t offset, void *out, size_t len,
	       enum bucket_priority priority, struct err *err);
