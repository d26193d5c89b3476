/* The peer link over HTTP. curl and TLS have a thread of their own, which lasts until the process exits. */
#pragma once

#include "blkd/pack/peer_link.h"

/* What it points to lasts until exit. */
struct peer_http_config {
	const char *const *urls; /* each has passed node_url_check */
	size_t count;
	const char *token;
	const char *ca_path; /* or NULL for the system's authorities */
};

int peer_http_open(const struct peer_http_config *config, struct peer_link **out, struct err *err);
