/* The peer seam: one exchange with another node. The daemon's is HTTP; a node without peers has none. */
#pragma once

#include "base/err.h"
#include "base/wire.h"

struct peer_link {
	size_t count;
	const char *const *names; /* for messages */
	/* Waits, on a fiber of the node's loop, for at most about timeout_ns. The caller frees the answer. */
	int (*exchange)(struct peer_link *link, size_t peer, const struct buf *question, uint64_t timeout_ns,
			struct buf *answer, struct err *err);
};
