/* Finds the peers of one `--peer dns+URL`. It belongs to one fiber of the owner thread. */
#pragma once

#include "base/err.h"
#include "base/mem.h"

/* The caller sets url, and zeroes the rest. */
struct peer_name {
	const char *url;   /* without its DNS_PREFIX */
	VEC(char *) found; /* that URL with each of its host's addresses in place of the name */
};

/* Waits for the resolver. If that fails, `found` stays as it was. */
int peer_name_resolve(struct peer_name *name, struct err *err);
