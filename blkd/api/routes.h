/* From a method and a path to a handler. A transport makes these calls in order, on the request's thread. */
#pragma once

#include "blkd/api/request.h"

#define API_BODY_BYTES_MAX (4 * MIB)

enum api_route_flag {
	ROUTE_READ_TOKEN =
		1 << 0, /* changes nothing, and shows blocks only as to peers: the read-only token will do */
	ROUTE_ASYNC = 1 << 1, /* may run as a job */
	ROUTE_UPLOAD =
		1 << 2, /* its handler runs before the body arrives, and leaves a stream that takes it */
	ROUTE_READ_ONLY = 1 << 3, /* needs the full token, but changes nothing: a read-only daemon will do */
	ROUTE_PROBE = 1 << 4,	  /* answers at once, and is served however many other requests are running */
	ROUTE_WALKS = 1 << 5,	  /* reads many heads or pages side by side, which takes memory */
};

struct api_route {
	const char *method, *path; /* as in docs/openapi.yaml */
	int (*handle)(struct api_request *request);
	unsigned flags;
};

/* Ends with an empty one. */
extern const struct api_route api_routes[];

/* The path, names and values are still percent-encoded. value may be NULL. */
void api_add_query(struct api_request *request, const char *name, const char *value);
int api_route(struct api_request *request, const char *method, const char *path);
/* If it makes a job, that takes the request over, and *request becomes one that holds the reply. */
int api_dispatch(struct api_request **request, const void *body, size_t len);
