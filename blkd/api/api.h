/*
 * The HTTP API (docs/openapi.yaml). Each connection and each job has a thread of its own, which parses and
 * renders, and hands only the command itself to a fiber of the node's loop. Nothing here is freed: it
 * lasts until the process exits.
 */
#pragma once

#include "blkd/ops/ops.h"

/* How --memory is divided. */
struct memory_plan {
	uint64_t total_bytes;
	uint64_t limit_bytes[MEMORY_PARTS]; /* they add up to the total */
	uint64_t spare_bytes;		    /* of MEMORY_OTHER: large buffers that are kept for reuse */
};

struct api {
	struct loop *loop;
	struct node *node;
	const struct keyring *keyring;
	const char *zone, *region; /* or NULL */
	uint64_t gc_grace_ns;	   /* for a request that names none */
	struct memory_plan memory;
	bool read_only;
	bool stopping; /* set on the loop's thread; later commands are refused */
};

/* What it points to lasts until exit. */
struct api_listener {
	struct api *api;
	int fd;				/* a listening socket */
	const char *token;		/* NULL for the unix socket, where permissions do the job */
	const char *read_token;		/* or NULL */
	const char *cert_pem, *key_pem; /* or NULL */
	struct connections *connections;
	void *server;
};

int api_serve(struct api_listener *listener, struct err *err);
