/* Lets a fiber work through a long list without holding up the loop. */
#pragma once

#include "base/fiber.h"

/* Sorting, copying or freeing this many items takes about a millisecond, which guests can bear. */
#define BULK_INLINE_ITEMS_MAX 1024

/*
 * Calls run directly for a short list. For a long one it runs on a worker thread while the fiber waits, so
 * run must touch only data that belongs to the caller.
 */
static inline void bulk_run(size_t item_count, void (*run)(void *arg), void *arg)
{
	if (item_count > BULK_INLINE_ITEMS_MAX)
		fiber_offload(WORK_BACKGROUND, run, arg);
	else
		run(arg);
}
