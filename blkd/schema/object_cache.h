/*
 * Keeps the small objects that a listing has led to, such as heads, in RocksDB. A listing shows each object's
 * version, so only those that have changed are fetched again. It belongs to the owner thread.
 */
#pragma once

#include "blkd/schema/object.h"
#include "cache/meta.h"

/* The caller sets meta, and zeroes the rest. */
struct object_cache {
	struct meta *meta;
	bool is_loaded;
	uint64_t generation;
	uint64_t entries; /* that were put in this generation */
	uint64_t carried; /* of those, the ones that came from the generation before */
};

/* An object as it was when it was listed, or later. The caller frees the bytes. */
struct cached_object {
	struct buf bytes;
	struct etag etag; /* empty if it has been deleted since */
};

/*
 * Waits while it reads the listed objects into out, which starts zeroed. The bytes may be damaged, as
 * object_open then tells. With a NULL cache it fetches them all.
 */
int object_cache_get(struct object_cache *cache, struct bucket *bucket, const struct store_object *listed,
		     size_t count, struct cached_object *out, struct err *err);
