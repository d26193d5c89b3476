/* Keeps the current AWS credentials, and renews them in the background. It belongs to the S3 thread. */
#pragma once

#include "objstore/s3/provider.h"

struct credential_cache {
	struct loop *loop;
	struct http *http;
	const struct provider *provider;
	struct credentials keys;
	uint64_t generation; /* rises when the keys change; 0 until the first are fetched */
	bool refused;	     /* the store has refused the keys, and no fetch has succeeded since */
	bool fetching;
	uint64_t next_fetch_ns; /* no request starts a fetch before this time */
	struct err failure;	/* of the latest fetch; its code is 0 after a success */
	struct deadline deadline;
	struct waitq fetched;
	struct timer renewal;
};

void credential_cache_init(struct credential_cache *cache, struct loop *loop, struct http *http,
			   const struct provider *provider);
/* Cancels any fetch that is under way. May wait for it to end. */
void credential_cache_stop(struct credential_cache *cache);

/*
 * Call it before signing a request. If there are no keys, or the store has refused them, it may wait for a
 * fetch. When it returns 0, cache->keys has the best keys available, which may still be the refused ones.
 */
int credential_cache_prepare(struct credential_cache *cache, struct err *err);
/* Reports that the store refused the keys of this generation. Does nothing if they have been replaced. */
void credential_cache_invalidate(struct credential_cache *cache, uint64_t generation);
