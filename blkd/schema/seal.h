/*
 * AES-256-GCM, on any thread. Each message has a key of its own, derived from the master key and a salt
 * that never repeats, so no pair of key and nonce can repeat on any node or after any restart.
 */
#pragma once

#include "blkd/schema/keyring.h"

enum {
	SEAL_SALT_BYTES = 24,
	SEAL_TAG_BYTES = 16
};

/* The body is changed in place, and bound to the header. */
struct sealed {
	const struct key *key;
	const uint8_t *salt;
	const uint8_t *header;
	size_t header_len;
	uint8_t *body;
	size_t body_len;
	uint8_t *tag;
};

void seal_derive(const struct key *key, const void *salt, size_t len, uint8_t out[KEY_BYTES]);
void seal_encrypt(const struct sealed *message);
bool seal_decrypt(const struct sealed *message);
