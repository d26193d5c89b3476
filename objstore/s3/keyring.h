/* Holds the current keys, and renews them in the background. For the store's thread. */
#pragma once

#include "objstore/s3/provider.h"

struct keyring {
	struct loop *loop;
	struct http *http;
	const struct provider *provider;
	struct credentials keys;
	uint64_t generation; /* changes with the keys; 0 before the first */
	bool doubted;	     /* the store has refused them, and the source has not been asked since */
	bool fetching;
	uint64_t rested_ns; /* requests start no fetch before this */
	struct err failure; /* of the latest fetch */
	struct deadline deadline;
	struct waitq fetched;
	struct timer renewal;
};

void keyring_init(struct keyring *keyring, struct loop *loop, struct http *http,
		  const struct provider *provider);
/* Waits for a fetch under way to give up. */
void keyring_stop(struct keyring *keyring);

/* Waits only if there are no keys, or they are doubted. After 0, keyring->keys holds the best there are. */
int keyring_prepare(struct keyring *keyring, struct err *err);
/* The store has refused the keys of this generation. */
void keyring_doubt(struct keyring *keyring, uint64_t generation);
