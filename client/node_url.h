/* The URL of another node's API, and how a program reaches it with libcurl. */
#pragma once

#include <curl/curl.h>

#include "base/err.h"

/* Accepts https://HOST[:PORT]. It accepts http:// only on loopback, because a token will be sent there. */
int node_url_check(const char *url, struct err *err);
/* The host of a URL that has passed, without brackets. The caller frees it. port may be NULL. */
char *node_url_host(const char *url, unsigned *port);

/* What it takes to reach any node of a fleet. Each member may be NULL. */
struct node_access {
	const char *token;
	const char *ca_path;  /* the only authority that is trusted; with none, the system's are */
	const char *tls_name; /* the name that the nodes' certificate has, in place of each URL's host */
};

/* Checks ca_path and tls_name, so that a mistake in them is not taken for a fault of every node. */
int node_access_check(const struct node_access *access, struct err *err);

/* One node. It has its own copies of the strings. */
struct node_target;

/* Checks the URL as node_url_check does. It does not connect. */
int node_target_new(const char *url, const struct node_access *access, struct node_target **out,
		    struct err *err);
void node_target_free(struct node_target *target);
/*
 * Points the handle at this path on the node, with the token and the trust, and with no proxy. The target
 * must outlive the transfer. The handle's list of headers stays the caller's.
 */
void node_target_apply(const struct node_target *target, CURL *curl, const char *path);
