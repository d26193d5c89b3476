/* The S3 protocol: what the store's thread knows of the server, and one request to it. */
#pragma once

#include "objstore/s3/credential_cache.h"

enum etag_form {
	ETAG_UNTRIED,
	ETAG_QUOTED,
	ETAG_BARE, /* some versions of Ceph match no other */
};

struct s3_session {
	struct s3_settings settings;
	struct http *http;
	struct credential_cache credentials;
	char region[64];
	int64_t clock_offset_s;
	enum etag_form etag_form;
	bool sends_md5; /* with a PUT, in place of CRC32 */
};

/* Waits, and gives a result of store.h. The exchange is the caller's, so that it can cut the wait short. */
int s3_request(struct s3_session *session, const struct store_request *request,
	       struct http_exchange *exchange, struct store_reply *reply);
