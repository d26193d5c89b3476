/*
 * The HTTP API (docs/openapi.yaml). Each connection and each job has a thread of its own, which parses and
 * renders, and hands only the command itself to a fiber of the node's loop. Nothing here is freed: it
 * lasts until the process exits.
 */
#pragma once

#include "blkd/ops/ops.h"

struct api {
	struct loop *loop;
	struct node *node;
	const struct keyring *keyring;
	const char *zone, *region; /* or NULL */
	uint64_t gc_grace_ns;	   /* for a request that names none */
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
	void *server;
};

int api_serve(struct api_listener *listener, struct err *err);
