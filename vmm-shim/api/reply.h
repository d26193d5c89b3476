/* Writes the reply to a request of request.h: at once if it is short, and in chunks if it is long. */
#pragma once

#include "vmm-shim/api/request.h"

/* Returns the body of a refusal. */
json_t *http_fault(const struct err *err);
/* Returns the status for an error of a route that is not Firecracker's. */
int http_status_of(const struct err *err);
/* Appends a whole reply. It releases `body`, which is NULL for status 204. */
void http_format_reply(struct buf *out, int status, json_t *body, bool is_last);
/* Sends such a reply as the connection's last. It never waits, so a client that has left its socket full
 * loses it. */
void http_send_last_reply(int fd, int status, json_t *body);

/*
 * A reply of any length, which is the connection's last. Calls may wait, and fail with -ECONNABORTED if the
 * client has hung up. The status is not sent until the first flush, so an early failure still gets its own.
 */
struct http_stream {
	const struct http_request *request;
	const char *content_type; /* NULL for a reply with no body */
	struct buf pending;
	bool has_begun;
};

int http_stream_flush(struct http_stream *stream, struct err *err);
/* Flushes if much is pending. */
int http_stream_offer(struct http_stream *stream, struct err *err);
int http_stream_write(struct http_stream *stream, const void *data, size_t len, struct err *err);
/* `failure` is NULL after a success. If the status has been sent, a failure leaves out the last chunk. */
void http_stream_end(struct http_stream *stream, const struct err *failure);
