/*
 * A zeroed array that is sized for the worst case, and costs memory only where it is used. It never moves and
 * is never freed, so any thread may read any part of it. The calls are for the loop's thread.
 */
#pragma once

#include "base/loop.h"

struct lazy_array {
	uint8_t *bytes; /* aligned to a CPU cache line */
	size_t len;
	size_t used_bytes; /* the memory that it takes now */

	/* Private. */
	struct loop *loop;
	size_t head_used_bytes;
	bool *is_used; /* by huge page */
};

void *lazy_array_init(struct lazy_array *array, struct loop *loop, size_t len);
/* Call it before writing at this offset. */
void lazy_array_use(struct lazy_array *array, size_t offset);
