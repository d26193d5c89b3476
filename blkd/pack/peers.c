/*
 * The peer that helped last is asked first. Then a few are asked what they have, and those with the most send
 * it. The rest comes through the pack's home: the node, of this one and those in its zone, whose id hashes
 * highest with the pack's. Nodes that miss at the same time thus share one request to the store.
 *
 * A peer that has failed is used again once it has answered a probe, a question that no reader waits for.
 */
#include "blkd/pack/peers.h"

#include <string.h>

#include "blkd/pack/peer.h"

enum {
	SOURCES_MAX = 3, /* peers that are asked in turn to send frames; each can cost the reader a timeout */
	/* The second was the home if the first has joined lately, or was down for a while. */
	HOMES_POLLED = 2,
	PROBES_PER_MISS = 2,
	/* Silent peers then keep one peers_check for four timeouts. */
	CHECKS_MAX = 64,
	CHECKS_AT_ONCE = 16
};

static bool is_due(const struct peer *peer)
{
	return !peer->probing && peer->retry_ns <= loop_now_ns(peer->peers->loop);
}

/* Takes the reference that begin_probe gave. */
static void probe(void *arg)
{
	struct peer *peer = arg;

	if (peer_ask_held(peer, PEER_HAVE, NULL, 0) == 0)
		peer->failing = false;
	peer->probing = false;
	peer_decref(peer);
}

static struct peer *begin_probe(struct peer *peer)
{
	peer->probing = true;
	return peer_incref(peer);
}

static void probe_failing_peers(struct peers *peers)
{
	unsigned started = 0;

	for (size_t i = 0; i < peers->list.len && started < PROBES_PER_MISS; i++) {
		struct peer *peer = peers->list.items[i];

		if (peer->failing && is_due(peer)) {
			fiber_start(peers->loop, probe, begin_probe(peer));
			started++;
		}
	}
}

static int check_one(void *arg, size_t index, struct err *err)
{
	struct peer *const *chosen = arg;

	(void)err;
	probe(chosen[index]);
	return 0;
}

void peers_check(struct peers *peers)
{
	struct peer *chosen[CHECKS_MAX];
	size_t count = 0, len = peers->list.len, start = len ? loop_random_u64(peers->loop) % len : 0;
	struct err unused;

	for (size_t i = 0; i < len && count < ARRAY_LEN(chosen); i++) {
		struct peer *peer = peers->list.items[(start + i) % len];

		if ((peer->failing || !peer->answers) && is_due(peer))
			chosen[count++] = begin_probe(peer);
	}
	fiber_each(count, CHECKS_AT_ONCE, check_one, chosen, &unused);
}

/* The peers that one miss asks what they have. Each has a reference. */
struct poll {
	struct peers *peers;
	struct peer_request *requests;
	size_t request_count;
	struct peer *asked[PEERS_POLLED_MAX];
	ssize_t offered[PEERS_POLLED_MAX]; /* for each, how many of the frames it has */
	size_t count, count_max;
};

static bool may_add(const struct poll *poll, const struct peer *peer)
{
	for (size_t i = 0; i < poll->count; i++) {
		if (poll->asked[i] == peer)
			return false;
	}
	return peer && peer_is_usable(peer) && poll->count < poll->count_max;
}

static void add(struct poll *poll, struct peer *peer)
{
	if (may_add(poll, peer))
		poll->asked[poll->count++] = peer_incref(peer);
}

static struct peer *find_usable(const struct peers *peers, uint64_t id)
{
	for (size_t i = 0; id && i < peers->list.len; i++) {
		if (peers->list.items[i]->id == id && peer_is_usable(peers->list.items[i]))
			return peers->list.items[i];
	}
	return NULL;
}

static uint64_t rank_of(uint64_t id, struct pack_id pack)
{
	return hash_u64(id ^ pack_hash(pack));
}

/* Of the peers in this zone that may be a home, the one that ranks highest for the pack; or NULL. */
static struct peer *best_ranked(const struct peers *peers, struct pack_id pack, const struct poll *not_in)
{
	struct peer *best = NULL;

	for (size_t i = 0; i < peers->list.len; i++) {
		struct peer *peer = peers->list.items[i];

		if (!peer->id || peer->is_far || (best && rank_of(peer->id, pack) <= rank_of(best->id, pack)))
			continue;
		if (not_in ? may_add(not_in, peer)
			   : peer_is_usable(peer) && peer->home_retry_ns <= loop_now_ns(peers->loop))
			best = peer;
	}
	return best;
}

static void add_at_random(struct poll *poll, bool from_far)
{
	const struct peers *peers = poll->peers;
	size_t len = peers->list.len, start = len ? loop_random_u64(peers->loop) % len : 0;

	for (size_t i = 0; i < len && poll->count < poll->count_max; i++) {
		if (peers->list.items[(start + i) % len]->is_far == from_far)
			add(poll, peers->list.items[(start + i) % len]);
	}
}

/*
 * The likeliest come first: the node that wrote the pack, its home and the home's stand-in, and those that
 * have helped or been suggested lately. The other places are filled at random, so that a run of misses finds
 * any node that has the disk.
 */
static void choose(struct poll *poll, struct pack_id pack)
{
	struct peers *peers = poll->peers;

	add(poll, find_usable(peers, pack.node));
	for (int i = 0; i < HOMES_POLLED; i++)
		add(poll, best_ranked(peers, pack, poll));
	for (size_t i = 0; i < ARRAY_LEN(peers->likely_ids); i++)
		add(poll, find_usable(peers, peers->likely_ids[i]));
	add_at_random(poll, false);
	add_at_random(poll, true);
}

void peers_suggest(struct peers *peers, uint64_t id)
{
	size_t at = 0;

	if (!peers || !find_usable(peers, id))
		return;
	while (at < ARRAY_LEN(peers->likely_ids) - 1 && peers->likely_ids[at] != id)
		at++;
	memmove(peers->likely_ids + 1, peers->likely_ids, at * sizeof(id));
	peers->likely_ids[0] = id;
}

static int poll_one(void *arg, size_t index, struct err *err)
{
	struct poll *poll = arg;

	(void)err;
	poll->offered[index] =
		peer_ask_held(poll->asked[index], PEER_HAVE, poll->requests, poll->request_count);
	return 0;
}

/* Any offer from this zone beats those from others. */
static ssize_t worth_of(const struct poll *poll, size_t index)
{
	ssize_t offered = poll->offered[index];

	return offered <= 0 ? 0 : offered + (poll->asked[index]->is_far ? 0 : PEER_BLOCKS_MAX);
}

/* Picks the best offer, once. Ties are broken at random, to spread the load of a popular image. */
static struct peer *take_best(struct poll *poll)
{
	size_t start = poll->count ? loop_random_u64(poll->peers->loop) % poll->count : 0, best = start;

	for (size_t i = 1; i < poll->count; i++) {
		if (worth_of(poll, (start + i) % poll->count) > worth_of(poll, best))
			best = (start + i) % poll->count;
	}
	if (poll->offered[best] <= 0)
		return NULL;
	poll->offered[best] = 0;
	return poll->asked[best];
}

static bool all_supplied(const struct peer_request *requests, size_t count)
{
	while (count && requests[count - 1].frame.data)
		count--;
	return count == 0;
}

static void get_from_those_that_have(struct peers *peers, struct peer_request *requests, size_t count)
{
	struct poll poll = { peers, requests, count, .count_max = ONE_TIME_IN(4) ? 1 : PEERS_POLLED_MAX };
	struct peer *peer;
	struct err unused;

	choose(&poll, pack_of(requests->want.ptr.addr));
	fiber_each(poll.count, PEERS_POLLED_MAX, poll_one, &poll, &unused);
	for (int i = 0; i < SOURCES_MAX && !all_supplied(requests, count) && (peer = take_best(&poll)); i++) {
		if (!peer_is_usable(peer) || peer_ask_held(peer, PEER_GET, requests, count) <= 0)
			continue;
		peers_suggest(peers, peer->id);
		/* A far one is used only after a poll has shown that no near one has the frames. */
		if (!peer->is_far)
			peers->last_source_id = peer->id;
	}
	for (size_t i = 0; i < poll.count; i++)
		peer_decref(poll.asked[i]);
}

void peers_get(struct peers *peers, struct peer_request *requests, size_t count, bool may_fetch)
{
	struct peer *peer = find_usable(peers, peers->last_source_id);
	struct pack_id pack;

	probe_failing_peers(peers);
	if (peer && peer_ask(peer, PEER_GET, requests, count) <= 0)
		peers->last_source_id = 0;
	if (all_supplied(requests, count))
		return;
	get_from_those_that_have(peers, requests, count);
	if (!may_fetch || all_supplied(requests, count))
		return;
	pack = pack_of(requests->want.ptr.addr);
	peer = best_ranked(peers, pack, NULL);
	if (peer && rank_of(peer->id, pack) > rank_of(*peers->node_id, pack))
		peer_ask(peer, PEER_FETCH, requests, count);
}

static struct peer *find_url(const struct table *table, const char *url)
{
	uint64_t hash = hash_str(url);

	table_each(peer, table, hash, struct peer, by_url) {
		if (strcmp(peer->url, url) == 0)
			return peer;
	}
	return NULL;
}

bool peers_doubt(const struct peers *peers, const struct peer_address *address)
{
	const struct peer *peer = find_url(&peers->by_url, address->url);

	return peer && (peer->failing || peer->id != address->id);
}

static struct peer *find_or_make(struct peers *peers, const char *url)
{
	struct peer *peer = find_url(&peers->by_url, url);

	if (peer)
		return peer;
	peer = NEW(struct peer);
	*peer = (struct peer){ .peers = peers, .url = str_dup(url) };
	table_add(&peers->by_url, &peer->by_url, hash_str(url));
	return peer;
}

void peers_set(struct peers *peers, const struct peer_address *addresses, size_t count)
{
	typeof(peers->list) before = peers->list;

	peers->list = (typeof(before)){ 0 };
	for (size_t i = 0; i < before.len; i++)
		before.items[i]->is_listed = false;
	for (const struct peer_address *address = addresses; address < addresses + count; address++) {
		struct peer *peer = find_or_make(peers, address->url);

		if (peer->is_listed)
			continue;
		if (peer->version != address->version)
			peer->retry_ns = 0;
		if (address->id && (peer->version != address->version || !peer->id))
			peer->id = address->id;
		peer->version = address->version;
		peer->is_far = address->is_far;
		peer->is_listed = true;
		vec_push(&peers->list, peer_incref(peer));
	}
	for (size_t i = 0; i < before.len; i++)
		peer_decref(before.items[i]);
	free(before.items);
}

struct peer_stats peers_stats(const struct peers *peers)
{
	struct peer_stats stats = peers ? peers->stats : (struct peer_stats){ 0 };

	stats.peers = peers ? peers->list.len : 0;
	for (size_t i = 0; i < stats.peers; i++)
		stats.failing_peers += peers->list.items[i]->failing;
	return stats;
}

struct peers *peers_new(struct loop *loop, struct peer_link *link, const struct keyring *keyring,
			const uint64_t *node_id)
{
	struct peers peers = { loop, link, keyring, node_id };

	return link ? mem_dup(&peers, sizeof(peers)) : NULL;
}
