/*
 * Makes one blocking HTTP request with JSON to a unix socket: the daemon's, or another blkvm's. blkvm does
 * not use client/client.h, because curl's libraries would take several times the memory of the rest of it.
 */
#pragma once

#include <jansson.h>

#include "base/err.h"

#define AUTO_JSON __attribute__((cleanup(json_decrefp)))

struct http_call {
	const char *socket_path;
	const char *method, *path;
	const char *body; /* JSON text, or NULL */
	uint64_t timeout_ns;
};

/*
 * The caller releases *reply; `reply` may be NULL. An error status yields -EREMOTEIO with the server's
 * message. If nobody listens on the socket, the result is -ECONNREFUSED.
 */
int http_call(const struct http_call *call, json_t **reply, struct err *err);
