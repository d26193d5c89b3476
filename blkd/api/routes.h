/*
 * Finds and calls the handler for a method and a path. On the request's thread, the transport calls
 * api_add_query for each query parameter, then api_route, and then api_dispatch.
 */
#pragma once

#include "blkd/api/request.h"

/* The limit on a JSON body. The longest list, 10,000 REFs of 257 bytes, takes about 2.5 MiB. */
#define API_BODY_BYTES_MAX (4 * MIB)

enum api_route_flag {
	/* The read-only token is enough: the route changes nothing, and gives out blocks only by address. */
	ROUTE_READ_TOKEN = 1 << 0,
	/* The route may run as a job. */
	ROUTE_ASYNC = 1 << 1,
	/* The handler runs before the body arrives, and sets up a stream that consumes the body. */
	ROUTE_UPLOAD = 1 << 2,
	/* The route needs the full token, but changes no volume, so a --read-only daemon serves it. */
	ROUTE_READ_ONLY = 1 << 3,
	/* The route answers at once, and so is served however many other requests are running. */
	ROUTE_PROBE = 1 << 4,
	/* The command reads many heads or map pages in parallel, and is charged memory for that. */
	ROUTE_WALKS = 1 << 5,
	/* The reply goes on for as long as the client likes, so such requests get only part of the
	 * connections. */
	ROUTE_FOLLOWS = 1 << 6,
};

struct api_route {
	const char *method, *path; /* as in docs/openapi.yaml */
	int (*handle)(struct api_request *request);
	unsigned flags;
	enum tenant_access tenant; /* for the volume in the path; TENANT_NEVER if it is left out */
};

/* The last entry is zeroed. */
extern const struct api_route api_routes[];

/* The path, names and values are still percent-encoded. value may be NULL. */
void api_add_query(struct api_request *request, const char *name, const char *value);
int api_route(struct api_request *request, const char *method, const char *path);
/*
 * Parses the body and runs the handler. If the request asks for a job, the job takes the request over, and
 * *request is replaced by a new one that holds the 202 reply.
 */
int api_dispatch(struct api_request **request, const void *body, size_t len);
