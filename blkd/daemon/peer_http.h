/*
 * Sends the node's requests to its peers over HTTP. Fibers of the owner thread use the link. curl and TLS run
 * on a thread of their own, which lasts until the process exits.
 */
#pragma once

#include "blkd/pack/peer_link.h"

/* Everything that this points to must last until exit. */
struct peer_http_config {
	const char *token;
	const char *ca_path; /* or NULL for the system's authorities */
};

int peer_http_open(const struct peer_http_config *config, struct peer_link **out, struct err *err);
