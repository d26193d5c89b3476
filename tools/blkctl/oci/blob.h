/* The files of a container image, checked against their digests. */
#pragma once

#include <jansson.h>
#include <openssl/evp.h>

#include "tools/blkctl/bundle.h"

#define BLOB_SIZE_UNKNOWN UINT64_MAX

struct digest {
	char text[sizeof("sha512:") + 128]; /* ALGORITHM:HEX, or empty for none */
};

/*
 * Accepts only SHA-256 and SHA-512 in their canonical form, so the result is safe in a path. text may be
 * NULL.
 */
int digest_parse(const char *text, struct digest *out, struct err *err);
const char *digest_hex(const struct digest *digest);

/* Passes a stream on, and hashes it. */
struct hashed_stream {
	struct stream stream, *input;
	const struct digest *expected;
	EVP_MD_CTX *hash;
};

void hashed_stream_open(struct hashed_stream *hashed, struct stream *input, const struct digest *expected);
/* Frees the hash. Returns whether what has been read has the expected digest. */
bool hashed_stream_close(struct hashed_stream *hashed);

struct blob {
	char name[256]; /* in the bundle */
	struct digest digest;
	uint64_t size_bytes;
};

/* Opens the file, once it has the size and the digest that are known of it. The caller closes file->fd. */
int blob_open(const struct bundle *bundle, const struct blob *blob, struct file_range *file, struct err *err);
int blob_read_json(const struct bundle *bundle, const struct blob *blob, json_t **out, struct err *err);
/* The same for a file that no digest names. */
int bundle_read_json(const struct bundle *bundle, const char *name, json_t **out, struct err *err);
