/* The cipher and the key derivation are OpenSSL's. A derived key is wiped as soon as it has been used. */
#include "blkd/schema/seal.h"

#include <openssl/evp.h>
#include <openssl/hmac.h>
#include <string.h>

#include "base/check.h"

void seal_derive(const struct key *key, const void *salt, size_t len, uint8_t out[KEY_BYTES])
{
	const uint8_t *digest = HMAC(EVP_sha256(), key->secret, KEY_BYTES, salt, len, out, NULL);

	ASSERT(digest);
}

static bool run_cipher(const struct sealed *message, bool encrypt)
{
	static const uint8_t nonce[12];
	EVP_CIPHER_CTX *cipher = EVP_CIPHER_CTX_new();
	uint8_t secret[KEY_BYTES], rest[16];
	bool good;
	int len;

	seal_derive(message->key, message->salt, SEAL_SALT_BYTES, secret);
	good = cipher && EVP_CipherInit_ex(cipher, EVP_aes_256_gcm(), NULL, secret, nonce, encrypt) &&
	       EVP_CipherUpdate(cipher, NULL, &len, message->header, (int)message->header_len) &&
	       EVP_CipherUpdate(cipher, message->body, &len, message->body, (int)message->body_len) &&
	       (encrypt || EVP_CIPHER_CTX_ctrl(cipher, EVP_CTRL_GCM_SET_TAG, SEAL_TAG_BYTES, message->tag)) &&
	       EVP_CipherFinal_ex(cipher, rest, &len) > 0 &&
	       (!encrypt || EVP_CIPHER_CTX_ctrl(cipher, EVP_CTRL_GCM_GET_TAG, SEAL_TAG_BYTES, message->tag));
	EVP_CIPHER_CTX_free(cipher);
	explicit_bzero(secret, sizeof(secret));
	return good;
}

void seal_encrypt(const struct sealed *message)
{
	bool encrypted = run_cipher(message, true);

	ASSERT(encrypted);
}

bool seal_decrypt(const struct sealed *message)
{
	return run_cipher(message, false);
}
