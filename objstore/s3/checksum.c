/*
 * Computes a PUT's checksum. CRC32, which AWS's SDKs send, takes a small part of the time of MD5. Older
 * servers accept only MD5.
 */
#include "objstore/s3/checksum.h"

#include <endian.h>
#include <libdeflate.h>
#include <openssl/evp.h>

void checksum_crc32(char out[CHECKSUM_TEXT_SIZE], const void *data, size_t len)
{
	uint32_t sum = htobe32(libdeflate_crc32(0, data, len));

	EVP_EncodeBlock((uint8_t *)out, (const uint8_t *)&sum, sizeof(sum));
}

void checksum_md5(char out[CHECKSUM_TEXT_SIZE], const void *data, size_t len)
{
	uint8_t digest[EVP_MAX_MD_SIZE];
	unsigned digest_len;

	*out = '\0';
	if (EVP_Digest(data, len, digest, &digest_len, EVP_md5(), NULL))
		EVP_EncodeBlock((uint8_t *)out, digest, (int)digest_len);
}
