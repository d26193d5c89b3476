/*
 * The HTTP API, which docs/openapi.yaml describes. server.c speaks HTTP, routes.c picks a handler, and the
 * handler calls a command of blkd/ops.
 *
 * Each connection and each job has a thread of its own, which parses the request and renders the reply. Only
 * the command itself runs on the owner thread, as a fiber. The objects here last until the process exits.
 */
#pragma once

#include "blkd/ops/ops.h"
#include "blkd/tenant/tenants.h"

/* How --memory is divided. */
struct memory_plan {
	uint64_t total_bytes;
	uint64_t limit_bytes[MEMORY_PARTS]; /* these add up to total_bytes */
	uint64_t spare_bytes;		    /* the part of MEMORY_OTHER for large buffers kept for reuse */
	uint64_t gc_bytes;		    /* and the part for the collector */
	uint64_t event_bytes;		    /* and the part for recent events */
};

/*
 * What all requests share. Only the last group changes once the API serves, and only the owner thread uses
 * it.
 */
struct api {
	struct loop *loop;
	struct node *node;
	const struct keyring *keyring;
	struct tenants *tenants;       /* or NULL */
	const char *zone, *region;     /* or NULL */
	const char *tls_ca, *tls_name; /* for other nodes' certificates; or NULL */
	uint64_t gc_grace_ns;	       /* for a gc request that gives no grace */
	char *const *copy_urls;	       /* the stores that any client with the full token may copy to */
	size_t copy_url_count;
	struct memory_plan memory;
	uint64_t events_run; /* the first part of the ids of events */
	bool read_only, instance_metadata;

	bool stopping;	      /* once set, new commands are refused */
	struct list instants; /* the one that was used last is first */
	size_t instant_count;
	uint64_t run_id; /* random, for ETags; 0 until one is needed */
};

/*
 * One socket that the API serves. The listener and everything that it points to must last until api_stop, or
 * else until exit.
 */
struct api_listener {
	struct api *api;
	int fd;				/* a listening socket */
	const char *token;		/* NULL on the unix socket, which file permissions protect */
	const char *read_token;		/* or NULL */
	const char *cert_pem, *key_pem; /* or NULL */
	const struct tenant *tenant;	/* whose socket it is, or NULL */

	/* api_serve sets these, but a tenant's socket is given the connections of the control socket. */
	struct connections *connections;
	void *server;
};

/* Starts the listener's thread, and returns. */
int api_serve(struct api_listener *listener, struct err *err);
/* Closes the socket and its connections. It blocks until their requests have ended. */
void api_stop(struct api_listener *listener);
