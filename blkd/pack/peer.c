/* A peer that fails, is late or sends a bad frame is not used for a while, which grows with each failure. */
#include "blkd/pack/peer.h"

#include "base/diag.h"

/* A peer that only restarted is soon used again, and a dead one costs a probe a minute. */
#define BACKOFF_MIN_NS NS_PER_S
#define BACKOFF_MAX_NS (60 * NS_PER_S)

/* A silent peer delays a guest's read by this much. PEER_FETCH has longer, as it waits for the store too. */
static uint64_t timeout_ns_of(const struct peer_link *link, enum peer_verb verb)
{
	return (link->timeout_ns ?: NS_PER_S) * (verb == PEER_FETCH ? 2 : 1);
}

/* One question to one peer, about the requests that have no frame yet. */
struct inquiry {
	struct peer *peer;
	enum peer_verb verb;
	VEC(struct peer_request *) requests;
	struct reader *parts;
	size_t supplied;
	struct err failure;
};

struct peer *peer_incref(struct peer *peer)
{
	peer->refcount++;
	return peer;
}

void peer_decref(struct peer *peer)
{
	if (--peer->refcount)
		return;
	table_remove(&peer->peers->by_url, &peer->by_url);
	free(peer->url);
	free(peer);
}

bool peer_is_usable(const struct peer *peer)
{
	return peer->is_listed && !peer->failing && peer->id != *peer->peers->node_id;
}

static void peer_failed(struct peer *peer, const struct err *err)
{
	struct peers *peers = peer->peers;

	peers->stats.errors++;
	if (peer->failing && !peer->probing)
		return;
	if (!peer->failing && peer->backoff_ns < BACKOFF_MAX_NS)
		diag_warn("doing without the peer %s for now: %s", peer->url, err->text);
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

ssize_t peer_ask_held(struct peer *peer, enum peer_verb verb, struct peer_request *requests, size_t count)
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
	if (link->exchange(link, peer->url, &sent, timeout_ns_of(link, verb), &answer, &inquiry.failure) == 0)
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

ssize_t peer_ask(struct peer *peer, enum peer_verb verb, struct peer_request *requests, size_t count)
{
	ssize_t supplied = peer_ask_held(peer_incref(peer), verb, requests, count);

	peer_decref(peer);
	return supplied;
}
