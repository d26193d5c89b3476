/* Asks other nodes for frames, which is tried before the store. It runs on fibers of the owner thread. */
#pragma once

#include "base/fiber.h"
#include "blkd/pack/peer_link.h"
#include "blkd/pack/peer_wire.h"
#include "blkd/schema/frame.h"

enum {
	PEERS_POLLED_MAX = 8 /* how many peers one miss asks what they have */
};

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

/* What is known of a peer before it has answered. */
struct peer_address {
	const char *url;
	uint64_t id;	  /* or 0 */
	uint64_t version; /* changes when the peer shows a sign of life, such as writing its record */
	bool is_far;	  /* it is in another zone */
};

/* It starts with no peers. Returns NULL if link is NULL. *node_id is read at each use, since a node's id can
 * change. */
struct peers *peers_new(struct loop *loop, struct peer_link *link, const struct keyring *keyring,
			const uint64_t *node_id);
/* Replaces the list of peers, and keeps what is known of those that stay. Of equal URLs, the first counts. */
void peers_set(struct peers *peers, const struct peer_address *addresses, size_t count);
/*
 * Probes the peers that have never answered, and the failing ones that are due, so that no reader has to find
 * out their ids or that they are dead. It waits for at most a few timeouts, and leaves the rest to later
 * calls.
 */
void peers_check(struct peers *peers);
/* Whether the address may be out of date, as that peer fails or answers with another id. */
bool peers_doubt(const struct peers *peers, const struct peer_address *address);
/* Says that the node with this id probably has what is about to be read. peers may be NULL. */
void peers_suggest(struct peers *peers, uint64_t id);
/* peers may be NULL. */
struct peer_stats peers_stats(const struct peers *peers);

/*
 * Asks the peers for the frames, and waits for a bounded time. The requests must fit the limits of one
 * question. With may_fetch they must all be of one pack, and what no peer has is requested through the node
 * that fetches this pack for all, unless that is this node.
 */
void peers_get(struct peers *peers, struct peer_request *requests, size_t count, bool may_fetch);
