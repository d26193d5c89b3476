/* A key's id is a one-way function of its secret, so all nodes agree on it, and it can be stored openly. */
#include "blkd/schema/keyring.h"

#include <inttypes.h>
#include <string.h>

#include "base/wire.h"
#include "blkd/schema/seal.h"

uint64_t keyring_add(struct keyring *ring, const uint8_t secret[KEY_BYTES])
{
	static const char purpose[] = "blkd key id";
	uint8_t digest[KEY_BYTES];
	struct reader in = reader_of(digest, sizeof(digest));
	struct key key;

	memcpy(key.secret, secret, KEY_BYTES);
	seal_derive(&key, purpose, sizeof(purpose) - 1, digest);
	key.id = read_u64(&in) | 1;
	vec_push(&ring->keys, key);
	explicit_bzero(key.secret, KEY_BYTES);
	return key.id;
}

const struct key *keyring_find(const struct keyring *ring, uint64_t id)
{
	for (size_t i = 0; i < ring->keys.len; i++) {
		if (ring->keys.items[i].id == id)
			return &ring->keys.items[i];
	}
	for (const struct later_key *later = ring->later; later; later = later->next) {
		if (later->key.id == id)
			return &later->key;
	}
	return NULL;
}

void keyring_add_later(struct keyring *ring, const struct key *key)
{
	struct later_key *later;

	if (keyring_find(ring, key->id))
		return;
	later = NEW(struct later_key);
	later->key = *key;
	later->next = ring->later;
	ring->later = later;
}

uint64_t keyring_default_id(const struct keyring *ring)
{
	return ring->keys.len ? ring->keys.items[0].id : 0;
}

int keyring_require(const struct keyring *ring, uint64_t id, struct err *err)
{
	if (id == 0 || keyring_find(ring, id))
		return 0;
	return err_set(err, -ENOKEY,
		       "it is encrypted under key %016" PRIx64
		       ", and %s; start blkd with that key's --key-file",
		       id, ring->keys.len ? "this node has a different key" : "this node has no key");
}
