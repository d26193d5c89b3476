/* One peer, and asking it one question. Only peers.c uses this, on fibers of the owner thread. */
#pragma once

#include "base/table.h"
#include "blkd/pack/peers.h"

enum {
	/* With the writer and the homes, this leaves at least two places of a poll to chance. */
	LIKELY_MAX = 3,
};

struct peer {
	struct peers *peers;
	char *url;
	struct table_link by_url;
	unsigned refcount; /* the list has one, and so has each fiber that waits for it */
	uint64_t id;	   /* 0 until it has answered, unless its address gave one */
	uint64_t version, answers;
	bool is_listed, is_far, failing, probing;
	uint64_t backoff_ns, retry_ns;
	uint64_t home_backoff_ns, home_retry_ns; /* the same, but only for its use as a home */
};

struct peers {
	struct loop *loop;
	struct peer_link *link;
	const struct keyring *keyring;
	const uint64_t *node_id;
	VEC(struct peer *) list;
	struct table by_url; /* also has those that have left the list, but are still being asked */
	uint64_t last_source_id;
	uint64_t likely_ids[LIKELY_MAX]; /* the latest first */
	struct peer_stats stats;
};

struct peer *peer_incref(struct peer *peer);
void peer_decref(struct peer *peer);
bool peer_is_usable(const struct peer *peer);
/*
 * Waits for the answer. Returns how many of the missing frames the peer has (for PEER_HAVE) or has sent, or
 * -1 if it failed. The peer may leave the list meanwhile, and is then freed.
 */
ssize_t peer_ask(struct peer *peer, enum peer_verb verb, struct peer_request *requests, size_t count);
/* The same for a caller that has a reference to the peer. */
ssize_t peer_ask_held(struct peer *peer, enum peer_verb verb, struct peer_request *requests, size_t count);
