/* Keeps a fiber's work on a long list from holding up the loop. */
#pragma once

#include "base/fiber.h"

/* Sorting, copying or freeing so many items takes about a millisecond. */
#define BULK_INLINE_ITEMS_MAX 1024

/* May wait. run touches only the caller's own data, as it runs on a worker if there are many items. */
static inline void bulk_run(size_t item_count, void (*run)(void *arg), void *arg)
{
	if (item_count > BULK_INLINE_ITEMS_MAX)
		fiber_offload(WORK_BACKGROUND, run, arg);
	else
		run(arg);
}
