/*
 * How a question reaches another node. The daemon implements this over HTTP; a node without peers has none.
 */
#pragma once

#include "base/err.h"
#include "base/wire.h"

struct peer_link {
	/*
	 * Called on a fiber of the owner thread. It waits for at most about timeout_ns, and then fails with
	 * -EAGAIN. The caller frees the answer.
	 */
	int (*exchange)(struct peer_link *link, const char *url, const struct buf *question,
			uint64_t timeout_ns, struct buf *answer, struct err *err);
	uint64_t timeout_ns; /* for an answer from a peer's cache; 0 for a second */
};
