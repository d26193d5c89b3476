/*
 * An HTTP client for fibers, made of libcurl's multi interface on a loop. It belongs to that loop's thread.
 */
#pragma once

#include <curl/curl.h>

#include "base/fiber.h"
#include "base/wire.h"

struct http;

/* One request and its reply. The caller fills in the first group of fields, and reads the second. */
struct http_exchange {
	const char *method, *url;
	struct curl_slist *headers;
	const void *data; /* sent with PUT and POST */
	size_t len;
	size_t body_max;
	long timeout_ms; /* for the whole exchange */
	bool no_proxy;
	bool new_connection; /* do not reuse a kept connection */
	bool at_most_once;   /* fail rather than send it again if a kept connection dies */
	/* Sets further options, after all the others; or NULL. */
	void (*adjust)(struct http_exchange *exchange, CURL *easy);

	long status;   /* known even if the body then failed */
	bool was_sent; /* a connection was made for it */
	struct buf body;

	struct waitq wake; /* wake this after cancelling the fiber's deadline */
	CURL *easy;
	struct buf reply_headers; /* lines, each with a NUL after it */
	bool finished, overflowed;
	CURLcode outcome;
};

/* ca_bundle may be NULL, and must outlive the client. */
struct http *http_new(struct loop *loop, const char *ca_bundle);
void http_free(struct http *http);

void http_add_header(struct http_exchange *exchange, const char *name, const char *value);
/*
 * Sends the request, and waits for the reply. Returns 0 for a complete reply of any status. Otherwise it
 * returns -EAGAIN, -ECANCELED, -EFBIG for a body over body_max, or -EREMOTEIO for an untrusted certificate.
 */
int http_perform(struct http *http, struct http_exchange *exchange, struct err *err);
/* A header of the reply, or "". */
const char *http_header(const struct http_exchange *exchange, const char *name);
/* Releases what the exchange holds, and zeroes it. */
void http_exchange_clear(struct http_exchange *exchange);

#define AUTO_EXCHANGE __attribute__((cleanup(http_exchange_clear)))
