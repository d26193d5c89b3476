/* Asks other nodes for frames before the store is asked. On fibers of the node's loop. */
#pragma once

#include "base/fiber.h"
#include "blkd/pack/peer_link.h"
#include "blkd/pack/peer_wire.h"
#include "blkd/schema/frame.h"

struct peers;

struct peer_request {
	struct peer_want want;
	/* If its data is not NULL afterwards, it is verified and has the ref's own item. The caller frees
	 * that. */
	struct frame frame;
};

struct peer_stats {
	uint64_t peers, failing_peers;
	uint64_t bytes_down, errors;
};

/* NULL if there is no link. The node's id is read at each use, since it can change. */
struct peers *peers_new(struct loop *loop, struct peer_link *link, const struct keyring *keyring,
			const uint64_t *node_id);
/* Takes NULL too. */
struct peer_stats peers_stats(const struct peers *peers);

/*
 * Waits, for a bounded time. The wishes stay within one question's limits. With may_fetch they are of one
 * pack, and what nobody has is asked of the node that fetches that pack for all, unless that is this one.
 */
void peers_get(struct peers *peers, struct peer_request *requests, size_t count, bool may_fetch);
