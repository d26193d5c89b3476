/* Computes signatures with OpenSSL, since libcurl's own signer gets paths and queries wrong before 8.14. */
#include "objstore/s3/sigv4.h"

#include <openssl/hmac.h>
#include <openssl/sha.h>
#include <string.h>
#include <time.h>

#include "base/check.h"
#include "base/mem.h"
#include "base/wire.h"

void sigv4_hash(char out[SIGV4_HASH_SIZE], const void *data, size_t len)
{
	uint8_t digest[SHA256_DIGEST_LENGTH];

	ASSERT(SHA256(data, len, digest));
	hex_encode(out, digest, sizeof(digest));
}

void sigv4_time(char out[SIGV4_TIME_SIZE], int64_t unix_s)
{
	time_t seconds = unix_s;
	struct tm date;

	if (!gmtime_r(&seconds, &date) || !strftime(out, SIGV4_TIME_SIZE, "%Y%m%dT%H%M%SZ", &date))
		*out = '\0';
}

/* out may be the same buffer as key. */
static void hmac(uint8_t out[SHA256_DIGEST_LENGTH], const void *key, size_t key_len, const char *text)
{
	uint8_t digest[SHA256_DIGEST_LENGTH];

	ASSERT(HMAC(EVP_sha256(), key, (int)key_len, (const uint8_t *)text, strlen(text), digest, NULL));
	memcpy(out, digest, sizeof(digest));
}

static void hash_request(char out[SIGV4_HASH_SIZE], const struct sigv4_request *request, struct buf *names)
{
	AUTO_BUF struct buf text = { 0 };

	buf_printf(&text, "%s\n%s\n%s\n", request->method, request->path, request->query);
	for (size_t i = 0; i < request->header_count; i++) {
		const struct sigv4_header *header = &request->headers[i];

		if (!header->value)
			continue;
		buf_printf(&text, "%s:%s\n", header->name, header->value);
		buf_printf(names, "%s%s", names->len ? ";" : "", header->name);
	}
	buf_printf(&text, "\n%s\n%s", (const char *)names->data, request->payload_hash);
	sigv4_hash(out, text.data, text.len);
}

char *sigv4_authorize(const struct sigv4_request *request, const char *key_id, const char *secret)
{
	AUTO_FREE char *day = str_format("%.8s", request->time);
	AUTO_FREE char *scope = str_format("%s/%s/%s/aws4_request", day, request->region, request->service);
	AUTO_FREE char *first_key = str_format("AWS4%s", secret);
	AUTO_FREE char *to_sign = NULL;
	AUTO_BUF struct buf names = { 0 };
	uint8_t key[SHA256_DIGEST_LENGTH];
	char hex[SIGV4_HASH_SIZE];

	hash_request(hex, request, &names);
	to_sign = str_format("AWS4-HMAC-SHA256\n%s\n%s\n%s", request->time, scope, hex);
	hmac(key, first_key, strlen(first_key), day);
	hmac(key, key, sizeof(key), request->region);
	hmac(key, key, sizeof(key), request->service);
	hmac(key, key, sizeof(key), "aws4_request");
	hmac(key, key, sizeof(key), to_sign);
	hex_encode(hex, key, sizeof(key));
	return str_format("AWS4-HMAC-SHA256 Credential=%s/%s, SignedHeaders=%s, Signature=%s", key_id, scope,
			  (const char *)names.data, hex);
}

void sigv4_add_headers(struct http_exchange *exchange, const struct sigv4_request *request,
		       const struct credentials *keys)
{
	AUTO_FREE char *authorization = sigv4_authorize(request, keys->key_id, keys->secret);

	http_add_header(exchange, "authorization", authorization);
	for (size_t i = 0; i < request->header_count; i++) {
		if (request->headers[i].value)
			http_add_header(exchange, request->headers[i].name, request->headers[i].value);
	}
}
