/*
 * Sends the node's requests to its peers over HTTP. Fibers of the owner thread use the link. curl and TLS run
 * on a thread of their own, which lasts until the process exits.
 */
#pragma once

#include "blkd/daemon/config.h"
#include "blkd/pack/peer_link.h"
#include "client/node_url.h"

/* A peer's URL may be followed by this, and by the name that its certificate must have. */
#define PEER_TLS_NAME_MARK " as "

/* Everything that this points to must last until exit. */
struct peer_http_config {
	struct node_access access;
	const struct paths *given; /* the values of --peer; a URL among them may have any address */
	uint64_t timeout_ns;
};

int peer_http_open(const struct peer_http_config *config, struct peer_link **out, struct err *err);
