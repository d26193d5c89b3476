/*
 * Reads one HTTP/1 request from a socket. It never reads ahead, so what follows stays in the socket for the
 * next reader, who may be in another process. libevent's server would hold a whole body in memory,
 * and libmicrohttpd's TLS libraries would double blkvm's own.
 *
 * With MSG_DONTWAIT in recv_flags, a call may return -EAGAIN, and can then be repeated. Other failures are
 * -EINVAL for what is not HTTP, -EMSGSIZE for what is too long, and -ECONNABORTED if the client has hung up.
 */
#pragma once

#include <jansson.h>

#include "base/err.h"
#include "base/wire.h"

enum {
	/* Enough for a guest's longest path with every byte escaped. */
	HTTP_HEAD_BYTES_MAX = 16 * 1024
};

enum http_stage {
	HTTP_AT_START,
	HTTP_AT_HEADERS,
	HTTP_AT_DATA,
	HTTP_AT_CHUNK_SIZE,
	HTTP_AT_CHUNK_END,
	HTTP_AT_TRAILERS,
	HTTP_AT_END,
};

/* The caller sets the first two fields, and zeroes the rest. */
struct http_request {
	int fd, recv_flags;

	char method[16];
	char *path;
	const char *query; /* part of path's allocation; "" if there is none */
	bool is_http_1_0, wants_close;

	enum http_stage stage;
	bool is_chunked, has_length, expects_continue;
	uint64_t left_bytes; /* of the body or of the chunk */
	size_t head_bytes;
	struct buf line;
};

/* Frees the request's memory, and makes it ready for the next on the same socket. */
void http_request_reset(struct http_request *request);
/* Sets the method and path, but leaves the request in the socket. It never waits. */
int http_peek(struct http_request *request, struct err *err);
int http_read_head(struct http_request *request, struct err *err);
/* Reads at least one byte of the body, or returns 0 at its end. */
ssize_t http_read_some(struct http_request *request, void *out, size_t room, struct err *err);
/* Appends the rest of the body. */
int http_read_body(struct http_request *request, struct buf *body, size_t max_bytes, struct err *err);
/* Returns the query as an object of strings, which need not be UTF-8; or NULL. */
json_t *http_parse_query(const struct http_request *request, struct err *err);
/* Waits for a small body, and parses it. No body counts as an empty object. Returns NULL if it fails. */
json_t *http_read_json(struct http_request *request, struct err *err);

enum {
	/* As in Firecracker. */
	HTTP_SMALL_BODY_BYTES = 50 * 1024
};
