/*
 * Seals (encrypts and authenticates) a frame with AES-256-GCM, on any thread. Each message has a key of its
 * own, derived from the master key and a salt that never repeats. So the nonce can be constant, and no pair
 * of key and nonce repeats on any node or after any restart.
 */
#pragma once

#include "blkd/schema/keyring.h"

enum {
	SEAL_SALT_BYTES = 24,
	SEAL_TAG_BYTES = 16
};

/* A message. The body is encrypted or decrypted in place. The tag covers both the body and the header. */
struct sealed {
	const struct key *key;
	const uint8_t *salt;
	const uint8_t *header;
	size_t header_len;
	uint8_t *body;
	size_t body_len;
	uint8_t *tag;
};

/* HMAC-SHA256 of the salt under the key. */
void seal_derive(const struct key *key, const void *salt, size_t len, uint8_t out[KEY_BYTES]);
void seal_encrypt(const struct sealed *message);
/* False if the tag does not match. */
bool seal_decrypt(const struct sealed *message);
