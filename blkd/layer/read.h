/* Reads a range of a layer, from wherever each block is, and verifies it before the reader sees it. */
#pragma once

#include "blkd/layer/layer.h"

struct read_part;

struct read {
	struct layers *layers;
	struct layer *const *view; /* looked at anew after each wait, since a volume's tip changes */
	uint64_t offset, len;	   /* whole sectors */
	struct iov_cursor to;	   /* without buffers, it only brings the range into the read cache */
	enum bucket_priority priority;
	/* Once, perhaps before read_start returns. */
	void (*done)(struct read *read, int res);
	struct err *err;   /* may be NULL; failures are logged too */
	const void *owner; /* whose turn its fetches take */

	/* Zero at the start. */
	bool paused;
	unsigned pending, bad_reads;
	int result;
	uint64_t done_len, redo_from;
	struct block_addr asked_base;
	const struct page *leaf; /* the last one used; it does not outlast a wait */
	uint64_t leaf_index;
	struct read_part *open;
	struct list fetches;
	struct page_waiter page_waiter;
	struct map_path path;
	struct log_waiter log_waiter;
	struct read_cache_waiter index_waiter;
};

void read_memory_init(struct read_memory *memory, uint64_t max_bytes, struct disk *disk);
uint64_t read_memory_bytes(const struct read_memory *memory);
void read_start(struct read *read);
/* Stops waiting for the store. done follows soon, perhaps before this returns, with -ECANCELED. */
void read_abort(struct read *read);

/* Waits, with the fiber's patience. out may be NULL to fill the read cache. */
int layer_read(struct layers *layers, struct layer *layer, uint64_t offset, void *out, size_t len,
	       enum bucket_priority priority, struct err *err);
