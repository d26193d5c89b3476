/* Recycles objects of one size, so that a busy data path need not call malloc. One thread owns a pool. */
#pragma once

#include "base/util.h"

struct pool {
	size_t object_bytes; /* a multiple of 4 KiB gives memory that suits O_DIRECT */
	size_t spare_max;    /* spare objects beyond this many are freed */
	size_t spare_count;
	size_t used_count;
	void *spare;
};

#define POOL_OF(bytes, spares) ((struct pool){ .object_bytes = (bytes), .spare_max = (spares) })

/* The object's contents are undefined. */
__attribute__((returns_nonnull)) void *pool_take(struct pool *pool);
void pool_give(struct pool *pool, void *object);
/* Releases the spare objects. */
void pool_trim(struct pool *pool);
