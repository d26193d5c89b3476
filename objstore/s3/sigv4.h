/* Signs requests to S3 and STS with AWS Signature Version 4. Any thread may call these functions. */
#pragma once

#include "objstore/s3/credentials.h"
#include "objstore/s3/http.h"

#define SIGV4_UNSIGNED_PAYLOAD "UNSIGNED-PAYLOAD"

enum {
	SIGV4_HASH_SIZE = 65,
	SIGV4_TIME_SIZE = 17
};

struct sigv4_header {
	const char *name;  /* in lower case */
	const char *value; /* NULL leaves the header out */
};

/* The caller supplies the canonical form: escaped, with the query's pairs and the headers sorted by name. */
struct sigv4_request {
	const char *method, *path, *query;
	const struct sigv4_header *headers;
	size_t header_count;
	const char *payload_hash, *time, *region, *service;
};

void sigv4_hash(char out[SIGV4_HASH_SIZE], const void *data, size_t len);
void sigv4_time(char out[SIGV4_TIME_SIZE], int64_t unix_s);
/* Returns the value of the Authorization header, which the caller frees. */
char *sigv4_authorize(const struct sigv4_request *request, const char *key_id, const char *secret);
/* Adds the request's headers to the exchange, with the Authorization header that signs them. */
void sigv4_add_headers(struct http_exchange *exchange, const struct sigv4_request *request,
		       const struct credentials *keys);
