/* Asks other nodes for frames, which is tried before the store. It runs on fibers of the owner thread. */
#pragma once

#include "base/fiber.h"
#include "blkd/pack/peer_link.h"
#include "blkd/pack/peer_wire.h"
#include "blkd/schema/frame.h"

struct peers;

struct peer_request {
	struct peer_want want;
	/*
	 * If a peer supplied the frame, frame.data is not NULL, and the caller frees it. The frame is then
	 * verified, and has at least the item that want.ptr names.
	 */
	struct frame frame;
};

struct peer_stats {
	uint64_t peers, failing_peers;
	uint64_t bytes_down, errors;
};

/* Returns NULL if link is NULL. *node_id is read at each use, since a node's id can change. */
struct peers *peers_new(struct loop *loop, struct peer_link *link, const struct keyring *keyring,
			const uint64_t *node_id);
/* peers may be NULL. */
struct peer_stats peers_stats(const struct peers *peers);

/*
 * Asks the peers for the frames, and waits for a bounded time. The requests must fit the limits of one
 * question. With may_fetch they must all be of one pack, and what no peer has is requested through the node
 * that fetches this pack for all, unless that is this node.
 */
void peers_get(struct peers *peers, struct peer_request *requests, size_t count, bool may_fetch);
