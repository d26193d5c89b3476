/*
 * The peer that helped last is asked first. Then all are asked what they have, and those with the most send
 * it. The rest comes through the pack's home: the node, of this one and those that have answered, whose id
 * hashes highest with the pack's. Nodes that miss at the same time thus share one request to the store.
 *
 * A peer that fails, is late or sends a bad frame is not used for a while. It is then probed with a question
 * that no reader waits for. Nothing is sent while the node has no misses.
 */
#include "blkd/pack/peers.h"

#include "base/diag.h"
#include "base/table.h"

/* A peer that only restarted is soon used again, and a dead one costs a probe a minute. */
#define BACKOFF_MIN_NS NS_PER_S
#define BACKOFF_MAX_NS (60 * NS_PER_S)
enum {
	SOURCES_MAX = 3 /* peers that are asked in turn to send frames; each can cost the reader a timeout */
};

/* A silent peer delays a guest's read by this much. PEER_FETCH has longer, as it waits for the store too. */
static const uint64_t timeouts_ns[PEER_VERBS] = {
	[PEER_HAVE] = 1000 * NS_PER_MS,
	[PEER_GET] = 1000 * NS_PER_MS,
	[PEER_FETCH] = 2000 * NS_PER_MS,
};

struct peer {
	struct peers *peers;
	uint64_t id; /* 0 until it has answered */
	uint64_t answers;
	bool failing, probing;
	uint64_t backoff_ns, retry_ns;
	uint64_t home_backoff_ns, home_retry_ns; /* the same, but only for its use as a home */
};

struct peers {
	struct loop *loop;
	struct peer_link *link;
	const struct keyring *keyring;
	const uint64_t *node_id;
	struct peer *last_source;
	struct peer_stats stats;
	struct peer each[];
};

/* One question to one peer, about the requests that have no frame yet. */
struct inquiry {
	struct peer *peer;
	enum peer_verb verb;
	VEC(struct peer_request *) requests;
	struct reader *parts;
	size_t supplied;
	struct err failure;
};

static size_t index_of(const struct peer *peer)
{
	return (size_t)(peer - peer->peers->each);
}

static bool is_usable(const struct peer *peer)
{
	return !peer->failing && peer->id != *peer->peers->node_id;
}

static void peer_failed(struct peer *peer, const struct err *err)
{
	struct peers *peers = peer->peers;

	peers->stats.errors++;
	if (peer->failing && !peer->probing)
		return;
	if (!peer->failing && peer->backoff_ns < BACKOFF_MAX_NS)
		diag_warn("doing without the peer %s for now: %s", peers->link->names[index_of(peer)],
			  err->text);
	peer->failing = true;
	peer->backoff_ns = MIN(MAX(2 * peer->backoff_ns, BACKOFF_MIN_NS), BACKOFF_MAX_NS);
	peer->retry_ns = loop_now_ns(peers->loop) + peer->backoff_ns;
}

/* The peer was late with PEER_FETCH. The store may be to blame, so the peer's cache stays in use. */
static void home_failed(struct peer *peer)
{
	uint64_t now_ns = loop_now_ns(peer->peers->loop);

	peer->peers->stats.errors++;
	if (peer->home_retry_ns > now_ns)
		return;
	peer->home_backoff_ns = MIN(MAX(4 * peer->home_backoff_ns, BACKOFF_MIN_NS), BACKOFF_MAX_NS);
	peer->home_retry_ns = now_ns + peer->home_backoff_ns;
}

static int check_frame(const struct peer_request *request, struct err *err)
{
	const struct frame *frame = &request->frame;
	bool fits = frame_find(frame, request->want.ptr.addr) >= 0;

	for (size_t i = 0; i < frame->count; i++)
		fits &= want_covers(&request->want, frame->items[i].addr);
	if (!fits)
		return err_set(err, -EBADMSG, "it is not the one that was asked for");
	return request->want.ptr.sealed && !frame->key_id ? err_set(err, -EBADMSG, "it is not sealed") : 0;
}

/* On a worker. After one bad frame, the rest of the answer is not trusted either. */
static void decode_frames(void *arg)
{
	struct inquiry *inquiry = arg;

	for (size_t i = 0; i < inquiry->requests.len; i++) {
		struct peer_request *request = inquiry->requests.items[i];
		const struct reader *part = &inquiry->parts[i];

		if (!part->left)
			continue;
		if (frame_decode(part->at, part->left, inquiry->peer->peers->keyring, &request->frame,
				 &inquiry->failure) < 0 ||
		    check_frame(request, &inquiry->failure) < 0) {
			err_prefix(&inquiry->failure, "it sent a bad frame");
			free(request->frame.data);
			request->frame.data = NULL;
			return;
		}
		inquiry->supplied++;
	}
}

static void take_answer(struct inquiry *inquiry, const struct buf *answer)
{
	AUTO_FREE struct reader *parts = mem_zalloc(inquiry->requests.len, sizeof(*parts));
	uint64_t id;

	if (!answer_decode(reader_of(answer->data, answer->len), &id, parts, inquiry->requests.len)) {
		err_format(&inquiry->failure, -EBADMSG, "its answer is malformed");
		return;
	}
	inquiry->peer->id = id;
	inquiry->peer->answers++;
	inquiry->peer->peers->stats.bytes_down += answer->len;
	inquiry->parts = parts;
	for (size_t i = 0; inquiry->verb == PEER_HAVE && i < inquiry->requests.len; i++)
		inquiry->supplied += parts[i].left != 0;
	if (inquiry->verb != PEER_HAVE)
		fiber_offload(WORK_URGENT, decode_frames, inquiry);
	inquiry->parts = NULL;
}

/* Returns how many of the missing frames the peer has (for PEER_HAVE) or has sent, or -1 if it failed. */
static ssize_t ask(struct peer *peer, enum peer_verb verb, struct peer_request *requests, size_t count)
{
	struct peer_link *link = peer->peers->link;
	struct inquiry inquiry = { .peer = peer, .verb = verb };
	struct peer_question question = { .verb = verb };
	uint64_t answers = peer->answers;
	AUTO_BUF struct buf sent = { 0 }, answer = { 0 };

	for (size_t i = 0; i < count; i++) {
		if (requests[i].frame.data)
			continue;
		vec_push(&question.wants, requests[i].want);
		vec_push(&inquiry.requests, &requests[i]);
	}
	question_encode(&sent, &question);
	if (link->exchange(link, index_of(peer), &sent, timeouts_ns[verb], &answer, &inquiry.failure) == 0)
		take_answer(&inquiry, &answer);
	free(question.wants.items);
	free(inquiry.requests.items);
	if (inquiry.failure.code == -EAGAIN && verb == PEER_FETCH) {
		home_failed(peer);
		return -1;
	}
	/*
	 * A late peer that has answered other questions meanwhile is only busy. To stop using it would send
	 * all its readers to the store.
	 */
	if (inquiry.failure.code == -EAGAIN && peer->answers != answers) {
		peer->peers->stats.errors++;
		return -1;
	}
	if (inquiry.failure.code) {
		peer_failed(peer, &inquiry.failure);
		return -1;
	}
	if (verb == PEER_FETCH)
		peer->home_backoff_ns = 0;
	if (verb != PEER_HAVE && inquiry.supplied && !peer->failing)
		peer->backoff_ns = 0;
	return (ssize_t)inquiry.supplied;
}

static void probe(void *arg)
{
	struct peer *peer = arg;

	if (ask(peer, PEER_HAVE, NULL, 0) == 0)
		peer->failing = false;
	peer->probing = false;
}

static void probe_failing_peers(struct peers *peers)
{
	for (struct peer *peer = peers->each; peer < peers->each + peers->link->count; peer++) {
		if (!peer->failing || peer->probing || peer->retry_ns > loop_now_ns(peers->loop))
			continue;
		peer->probing = true;
		fiber_start(peers->loop, probe, peer);
	}
}

struct poll {
	struct peers *peers;
	struct peer_request *requests;
	size_t count;
	ssize_t *offered; /* for each peer, how many of the frames it has */
};

static int poll_one(void *arg, size_t index, struct err *err)
{
	struct poll *poll = arg;
	struct peer *peer = &poll->peers->each[index];

	(void)err;
	poll->offered[index] = is_usable(peer) ? ask(peer, PEER_HAVE, poll->requests, poll->count) : -1;
	return 0;
}

/*
 * Picks the peer that has the most, once. Ties are broken at random, to spread the load of a popular image.
 */
static struct peer *take_best(struct poll *poll)
{
	size_t count = poll->peers->link->count, start = loop_random_u64(poll->peers->loop) % count,
	       best = start;

	for (size_t i = 1; i < count; i++) {
		if (poll->offered[(start + i) % count] > poll->offered[best])
			best = (start + i) % count;
	}
	if (poll->offered[best] <= 0)
		return NULL;
	poll->offered[best] = 0;
	return &poll->peers->each[best];
}

/* The node that fetches this pack for all, or NULL if that is this node. */
static struct peer *home_of(struct peers *peers, struct pack_id pack)
{
	uint64_t best = hash_u64(*peers->node_id ^ pack_hash(pack));
	struct peer *home = NULL;

	for (struct peer *peer = peers->each; peer < peers->each + peers->link->count; peer++) {
		if (is_usable(peer) && peer->id && peer->home_retry_ns <= loop_now_ns(peers->loop) &&
		    hash_u64(peer->id ^ pack_hash(pack)) > best) {
			best = hash_u64(peer->id ^ pack_hash(pack));
			home = peer;
		}
	}
	return home;
}

static bool all_supplied(const struct peer_request *requests, size_t count)
{
	while (count && requests[count - 1].frame.data)
		count--;
	return count == 0;
}

void peers_get(struct peers *peers, struct peer_request *requests, size_t count, bool may_fetch)
{
	AUTO_FREE ssize_t *offered = mem_zalloc(peers->link->count, sizeof(*offered));
	struct poll poll = { peers, requests, count, offered };
	struct peer *peer = peers->last_source;
	struct err unused;

	probe_failing_peers(peers);
	if (peer && is_usable(peer) && ask(peer, PEER_GET, requests, count) <= 0)
		peers->last_source = NULL;
	if (all_supplied(requests, count))
		return;
	fiber_each(peers->link->count, peers->link->count, poll_one, &poll, &unused);
	for (int i = 0; i < SOURCES_MAX && !all_supplied(requests, count) && (peer = take_best(&poll)); i++) {
		if (is_usable(peer) && ask(peer, PEER_GET, requests, count) > 0)
			peers->last_source = peer;
	}
	if (may_fetch && !all_supplied(requests, count) &&
	    (peer = home_of(peers, pack_of(requests->want.ptr.addr))))
		ask(peer, PEER_FETCH, requests, count);
}

struct peer_stats peers_stats(const struct peers *peers)
{
	struct peer_stats stats = peers ? peers->stats : (struct peer_stats){ 0 };

	for (size_t i = 0; i < stats.peers; i++)
		stats.failing_peers += peers->each[i].failing;
	return stats;
}

struct peers *peers_new(struct loop *loop, struct peer_link *link, const struct keyring *keyring,
			const uint64_t *node_id)
{
	struct peers *peers;

	if (!link)
		return NULL;
	peers = mem_zalloc(1, sizeof(*peers) + link->count * sizeof(struct peer));
	*peers = (struct peers){ loop, link, keyring, node_id, .stats.peers = link->count };
	for (size_t i = 0; i < link->count; i++)
		peers->each[i].peers = peers;
	return peers;
}
