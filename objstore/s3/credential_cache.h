/* Holds the current keys, and renews them in the background. For the store's thread. */
#pragma once

#include "objstore/s3/provider.h"

struct credential_cache {
	struct loop *loop;
	struct http *http;
	const struct provider *provider;
	struct credentials keys;
	uint64_t generation; /* changes with the keys; 0 before the first */
	bool refused;	     /* the store has refused them, and the source has not been asked since */
	bool fetching;
	uint64_t next_fetch_ns; /* requests start no fetch before this */
	struct err failure;	/* of the latest fetch */
	struct deadline deadline;
	struct waitq fetched;
	struct timer renewal;
};

void credential_cache_init(struct credential_cache *cache, struct loop *loop, struct http *http,
			   const struct provider *provider);
/* Waits for a fetch under way to give up. */
void credential_cache_stop(struct credential_cache *cache);

/* Waits only if there are no keys, or they are doubted. After 0, keyring->keys holds the best there are. */
int credential_cache_prepare(struct credential_cache *cache, struct err *err);
/* The store has refused the keys of this generation. */
void credential_cache_invalidate(struct credential_cache *cache, uint64_t generation);
