/* The node's encryption keys. The ring never changes once the node is open, so any thread may use it. */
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

/*
 * A zeroed ring is empty. The first key seals new volumes; the others are for volumes that already use them.
 */
struct keyring {
	VEC(struct key) keys;
};

/* Returns the key's id. */
uint64_t keyring_add(struct keyring *ring, const uint8_t secret[KEY_BYTES]);
/* NULL if the ring has no key with this id. */
const struct key *keyring_find(const struct keyring *ring, uint64_t id);
/* The id of the first key, or 0 for an empty ring. */
uint64_t keyring_default_id(const struct keyring *ring);
/* Fails with -ENOKEY unless the ring has the key, or id is 0, which means no encryption. */
int keyring_require(const struct keyring *ring, uint64_t id, struct err *err);
