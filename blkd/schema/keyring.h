/*
 * The node's encryption keys. Once the node is open, only `later` and `peer_key_id` change, so any thread may
 * use the ring.
 */
#pragma once

#include "base/err.h"
#include "base/mem.h"

enum {
	KEY_BYTES = 32
};

struct key {
	uint64_t id; /* derived from the key, and never 0 */
	uint8_t secret[KEY_BYTES];
};

struct later_key {
	struct key key;
	const struct later_key *next;
};

/*
 * A zeroed ring is empty. The first key seals new volumes; the others are for volumes that already use them.
 */
struct keyring {
	VEC(struct key) keys;
	const struct later_key *_Atomic later; /* tenants' keys, newest first; none is ever the default */
	_Atomic uint64_t
		peer_key_id; /* one of `later`, which seals answers to peers if there is no default */
};

/* Returns the key's id. */
uint64_t keyring_add(struct keyring *ring, const uint8_t secret[KEY_BYTES]);
/* Adds a copy of the key, unless the ring has it. One thread may call it while others use the ring. */
void keyring_add_later(struct keyring *ring, const struct key *key);
/* NULL if the ring has no key with this id. */
const struct key *keyring_find(const struct keyring *ring, uint64_t id);
/* The id of the first key, or 0 for an empty ring. */
uint64_t keyring_default_id(const struct keyring *ring);
/* Fails with -ENOKEY unless the ring has the key, or id is 0, which means no encryption. */
int keyring_require(const struct keyring *ring, uint64_t id, struct err *err);
