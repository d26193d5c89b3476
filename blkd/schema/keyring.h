/* The node's encryption keys. It never changes once the node is open, so any thread may use it. */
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

/* Zero is empty. The first key seals new volumes; the others open what they sealed before. */
struct keyring {
	VEC(struct key) keys;
};

/* Returns the key's id. */
uint64_t keyring_add(struct keyring *ring, const uint8_t secret[KEY_BYTES]);
/* NULL if the ring lacks it. */
const struct key *keyring_find(const struct keyring *ring, uint64_t id);
/* 0 for an empty ring. */
uint64_t keyring_default_id(const struct keyring *ring);
/* -ENOKEY unless id is 0 or in the ring. */
int keyring_require(const struct keyring *ring, uint64_t id, struct err *err);
