/*
 * A node with the tenants acme and zeta, whose prefixes are acme- and zeta-. Both may read base-, and both
 * have a socket and a token. Nothing is freed before exit.
 */
#pragma once

#include "tests/api/http.h"
#include "tests/promises/cluster.h"

#define OPERATOR_TOKEN "operator-token"
#define READ_TOKEN "read-token"

struct site {
	struct node *node;
	/*
	 * These stand for the node in calls such as CTL and HTTP, which then go through that tenant's socket.
	 */
	struct node *acme, *zeta;
	const char *dir;    /* has the file, acme.token and zeta.token, and the folders acme and zeta */
	const char *file;   /* of --tenants */
	const char *origin; /* of the API over TCP */
};

/* Each text, which may be empty, is added to that tenant's section. The node is not started. */
struct site *site_new(const struct cluster *cluster, const char *acme, const char *zeta,
		      const char *const *options);
struct site *site_start(const struct cluster *cluster, const char *acme, const char *zeta,
			const char *const *options);
/* A section with all that the two tenants have in common. Its token is NAME-token. */
const char *site_section(const struct site *site, const char *name, const char *more);
/* Replaces the file, sends SIGHUP, and returns what the daemon logs once it has read the file. */
const char *site_reload(const struct site *site, const char *text);
/* The text of a request with a body, for http_open_raw. `line` is its method and path. */
const char *raw_request(const char *line, const char *body);
const char *site_path(const struct site *site, const char *name);
