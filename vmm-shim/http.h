/*
 * One blocking JSON request to a unix socket: the daemon's, or another blkvm's. This is not client/client.h,
 * because loading curl's libraries would take several times the memory of all the rest of a monitor.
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
 * reply may be NULL; else the caller releases it. A refusal yields -EREMOTEIO and the server's message.
 * If nobody listens the result is -ECONNREFUSED.
 */
int http_call(const struct http_call *call, json_t **reply, struct err *err);
