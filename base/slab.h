/*
 * Allocates objects of one size from larger chunks. One thread owns a slab. Unlike a pool, it stays quick
 * with millions of objects. If chunks are HUGE_PAGE_BYTES and the kernel has huge pages, each chunk is
 * physically contiguous, which suits a device's DMA.
 */
#pragma once

#include "base/list.h"

#define HUGE_PAGE_BYTES (2 * MIB)

struct slab {
	size_t object_bytes; /* a multiple of 8; a multiple of 4 KiB gives memory that suits O_DIRECT */
	size_t chunk_bytes;  /* a power of two */
	size_t empty_max;    /* empty chunks beyond this many are unmapped */
	/*
	 * Set this for buffers that no device accesses. In a virtual machine whose memory is backed lazily,
	 * the first touch of a huge page can hold up the thread for 20 ms.
	 */
	bool on_small_pages;
	size_t empty_count;
	struct list with_room; /* the chunks that are not full, with empty ones last */
};

#define SLAB_OF(bytes, chunk, empty) \
	((struct slab){ .object_bytes = (bytes), .chunk_bytes = (chunk), .empty_max = (empty) })

/* A budget below this is better spent on small pages, since each huge page is taken whole. */
#define HUGE_PAGES_BUDGET_MIN (4 * HUGE_PAGE_BYTES)

/* The object's contents are undefined. */
__attribute__((returns_nonnull)) void *slab_take(struct slab *slab);
void slab_give(struct slab *slab, void *object);
