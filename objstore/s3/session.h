/*
 * Speaks the S3 protocol. A session holds what has been learned about the server, such as its region and its
 * clock, and belongs to the S3 thread.
 */
#pragma once

#include "objstore/s3/credential_cache.h"

/* The form in which the server accepts an ETag in If-Match. */
enum etag_form {
	ETAG_UNTRIED,
	ETAG_QUOTED,
	ETAG_BARE, /* without quotes, which some versions of Ceph require */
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

/*
 * Makes one attempt at a request, and waits for the reply. Returns a result of store.h. The caller supplies
 * the exchange so that it can wake this fiber after cancelling it.
 */
int s3_request(struct s3_session *session, const struct store_request *request,
	       struct http_exchange *exchange, struct store_reply *reply);
