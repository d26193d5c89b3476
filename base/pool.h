/* Recycles objects of one size on one thread, so that a warm data path never calls malloc. */
#pragma once

#include "base/util.h"

struct pool {
	size_t object_bytes; /* a multiple of 4 KiB gives memory that suits O_DIRECT */
	size_t spare_max;    /* further objects go back to malloc */
	size_t spare_count;
	size_t used_count;
	void *spare;
};

#define POOL_OF(bytes, spares) ((struct pool){ .object_bytes = (bytes), .spare_max = (spares) })

/* The contents are undefined. */
__attribute__((returns_nonnull)) void *pool_take(struct pool *pool);
void pool_give(struct pool *pool, void *object);
/* Releases the spare objects. */
void pool_trim(struct pool *pool);
