/*
 * The fake of objstore/store.h. A request takes effect at one moment and is answered at another. It may
 * fail before, or lose its answer after, or be reported as failed and take effect long afterwards; and
 * it takes effect even if its node has crashed meanwhile. The store may also refuse keys, or be full.
 */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/checksum.h"
#include "base/table.h"
#include "blkd/schema/block_ptr.h"
#include "tests/sim/progress.h"
#include "tests/sim/world.h"

struct store {
	struct loop *loop;
	const void *user;
	const char *prefix;
	uint64_t slow_until_ns;
	uint64_t slow_range; /* a hash of its key and offset; 0 until one has been asked for */
};

struct object {
	char *key;
	void *data;
	size_t len;
	uint64_t version, modified_unix_ns;
	bool is_damaged_bundle;
};

struct attempt {
	struct store *store;
	struct store_op *op; /* NULL once it has been answered */
	struct store_request request;
	struct store_reply reply;
	int result;
	bool loses_answer, is_unsent;
};

struct refusal {
	uint64_t key_hash;
	enum store_verb verb;
};

struct store_observer fake_store_observer;

static VEC(struct object) objects; /* by key */
static VEC(struct refusal) refusals;
static VEC(struct refusal) holds;
static uint64_t stored_bytes;

struct store *fake_store_new_under(struct loop *loop, const void *user, const char *prefix)
{
	return mem_dup(&(struct store){ loop, user, prefix }, sizeof(struct store));
}

struct store *fake_store_new(struct loop *loop, const void *user)
{
	return fake_store_new_under(loop, user, "");
}

size_t fake_store_count(const char *prefix)
{
	size_t count = 0;

	for (size_t i = 0; i < objects.len; i++)
		count += str_starts(objects.items[i].key, prefix);
	return count;
}

static size_t first_from(const char *key)
{
	size_t low = 0, high = objects.len;

	while (low < high) {
		size_t middle = (low + high) / 2;

		if (strcmp(objects.items[middle].key, key) < 0)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

static struct object *object_at(size_t at, const char *key)
{
	return at < objects.len && strcmp(objects.items[at].key, key) == 0 ? &objects.items[at] : NULL;
}

const void *fake_store_peek(const char *key, size_t *len)
{
	const struct object *object = object_at(first_from(key), key);

	*len = object ? object->len : 0;
	return object ? object->data : NULL;
}

const char *fake_store_next(const char *prefix, const char *after)
{
	size_t at = first_from(after ? after : prefix);

	at += after && object_at(at, after);
	return at < objects.len && str_starts(objects.items[at].key, prefix) ? objects.items[at].key : NULL;
}

uint64_t fake_store_bytes(void)
{
	return stored_bytes;
}

void fake_store_refuse(const char *key, enum store_verb verb)
{
	if (key)
		vec_push(&refusals, (struct refusal){ hash_str(key), verb });
	else
		refusals.len = 0;
}

bool fake_store_explains(int rc, uint64_t since_ns)
{
	/* An answer may take 2 s to arrive, a committer then keeps its failure for 4 s, and 1 s is margin. */
	since_ns -= MIN(since_ns, 7 * NS_PER_S);
	return (rc == -EACCES && conditions.refusal_until_ns > since_ns) ||
	       (rc == -ENOSPC && conditions.full_until_ns > since_ns);
}

static bool is_refused(const struct store_request *request)
{
	for (size_t i = 0; i < refusals.len; i++) {
		if (refusals.items[i].verb == request->verb &&
		    refusals.items[i].key_hash == hash_str(request->key))
			return true;
	}
	return world_now_ns() < conditions.refusal_until_ns &&
	       conditions.refused_verbs >> request->verb & 1 &&
	       hash_u64(hash_str(request->key) ^ conditions.refusal_salt) % 3 == 0;
}

static void tag(const struct object *object, struct store_reply *reply)
{
	snprintf(reply->etag, sizeof(reply->etag), "\"%" PRIu64 "\"", object->version);
}

static int get(const struct object *object, const struct store_request *request, struct store_reply *reply)
{
	if (!object)
		return -ENOENT;
	if (request->len && !range_fits(request->offset, request->len, object->len))
		return -ERANGE;
	buf_put(&reply->body, (uint8_t *)object->data + (request->len ? request->offset : 0),
		request->len ? request->len : object->len);
	tag(object, reply);
	if (reply->body.len && !strstr(request->key, STORE_PROBE_PREFIX) &&
	    (chance(conditions.store_garbles) || (object->is_damaged_bundle && conditions.damages_bundles)))
		reply->body.data[chance_below(reply->body.len)] ^= 0x20;
	return 0;
}

static int put(struct object *object, size_t at, const struct store_request *request,
	       struct store_reply *reply)
{
	if (object)
		tag(object, reply);
	if (request->condition == STORE_IF_ABSENT && object)
		return -ESTALE;
	if (request->condition == STORE_IF_MATCH &&
	    (object ? strcmp(reply->etag, request->etag) != 0
		    : conditions.store_kind != STORE_CREATES_ON_MATCH))
		return -ESTALE;
	if (fake_store_observer.landing)
		fake_store_observer.landing(request);
	if (!object) {
		vec_push(&objects, (struct object){ 0 });
		object = &objects.items[at];
		memmove(object + 1, object, (objects.len - 1 - at) * sizeof(*object));
		*object = (struct object){ .key = str_dup(request->key) };
	}
	free(object->data);
	object->data = mem_dup(request->data, request->len);
	stored_bytes += request->len - object->len;
	object->len = request->len;
	object->is_damaged_bundle =
		conditions.damages_bundles && fake_store_observer.is_bundle(object->data, object->len);
	object->version = checksum(object->data, object->len); /* as on S3, equal bytes have one ETag */
	object->modified_unix_ns = loop_wall_ns(NULL);
	tag(object, reply);
	return 0;
}

static int erase(struct object *object, size_t at, const struct store_request *request,
		 struct store_reply *reply)
{
	tag(object, reply);
	if (request->condition == STORE_IF_MATCH && conditions.store_kind == STORE_HONOURS_ALL &&
	    strcmp(reply->etag, request->etag) != 0)
		return -ESTALE;
	if (fake_store_observer.landing)
		fake_store_observer.landing(request);
	stored_bytes -= object->len;
	free(object->key);
	free(object->data);
	memmove(object, object + 1, (--objects.len - at) * sizeof(*object));
	return 0;
}

static void list(const struct store *store, const struct store_request *request, struct store_reply *reply)
{
	const char *start =
		request->after && strcmp(request->after, request->key) > 0 ? request->after : request->key;
	size_t at = first_from(request->token ? request->token : start), room = 1 + chance_below(100);

	at += !request->token && start == request->after && object_at(at, start);
	for (; at < objects.len && str_starts(objects.items[at].key, request->key); at++) {
		const struct object *object = &objects.items[at];

		if (reply->objects.len == room) {
			reply->token = str_dup(object->key);
			return;
		}
		tag(object, reply);
		vec_push(&reply->objects,
			 (struct store_object){ str_dup(object->key + strlen(store->prefix)), object->len,
						object->modified_unix_ns, store_version(reply->etag) });
	}
}

static bool exceeds_quota(const struct store *store, const struct store_request *request)
{
	return request->verb == STORE_PUT && world_now_ns() < conditions.full_until_ns &&
	       (!conditions.quota_user || conditions.quota_user == store->user) &&
	       stored_bytes + request->len > conditions.quota_bytes;
}

static int perform(const struct store *store, const struct store_request *request, struct store_reply *reply)
{
	size_t at = first_from(request->key);
	struct object *object = object_at(at, request->key);

	if (is_refused(request))
		return -EACCES;
	if (exceeds_quota(store, request))
		return -ENOSPC;
	if (request->verb == STORE_GET)
		return get(object, request, reply);
	if (request->verb == STORE_PUT)
		return put(object, at, request, reply);
	if (request->verb == STORE_DELETE && object && str_starts(request->key, PACKS_PREFIX))
		progress_note_freed_pack();
	if (request->verb == STORE_DELETE)
		return object ? erase(object, at, request, reply) : 0;
	list(store, request, reply);
	return 0;
}

static uint64_t latency_ns(void)
{
	return chance_below(chance(conditions.store_stalls) ? 2 * NS_PER_S : 15 * NS_PER_MS);
}

static void answer(struct attempt *attempt, int result)
{
	struct store_op *op = attempt->op;

	if (!op)
		return;
	attempt->op = op->attempt = NULL;
	if (result == 0) {
		op->reply = attempt->reply;
		attempt->reply = (struct store_reply){ 0 };
	} else {
		op->reply.had_no_effect = result == -EACCES || attempt->is_unsent;
		err_format(&op->reply.err, result, "%s: %s", attempt->request.key, strerror(-result));
	}
	op->done(op, result);
}

static void answer_result(void *arg)
{
	struct attempt *attempt = arg;

	answer(attempt, attempt->loses_answer ? -EAGAIN : attempt->result);
	store_reply_free(&attempt->reply);
}

static void answer_failure(void *arg)
{
	answer(arg, -EAGAIN);
}

static void answer_abort(void *arg)
{
	answer(arg, -ECANCELED);
}

static void take_effect(void *arg)
{
	struct attempt *attempt = arg;

	attempt->result = perform(attempt->store, &attempt->request, &attempt->reply);
	if (world_is_verbose)
		trace("    %s %s: %d", store_verb_name(attempt->request.verb), attempt->request.key,
		      attempt->result);
	if (attempt->request.verb == STORE_PUT && attempt->result == 0 && fake_store_observer.landed)
		fake_store_observer.landed(attempt->request.key, attempt->store->user);
	free((void *)attempt->request.data);
	world_later(attempt->store->loop, latency_ns(), answer_result, attempt);
}

void fake_store_delay_read(struct store *store, uint64_t ns)
{
	store->slow_until_ns = world_now_ns() + ns;
	store->slow_range = 0;
}

static uint64_t delay_ns(struct store *store, const struct store_request *request)
{
	uint64_t range;

	if (world_now_ns() < conditions.full_until_ns && conditions.quota_user == store->user && chance(150))
		return chance_below(NS_PER_S);
	if (world_now_ns() >= store->slow_until_ns || request->verb != STORE_GET ||
	    !str_starts(request->key, PACKS_PREFIX))
		return latency_ns();
	range = hash_str(request->key) + request->offset;
	/* Shorter reads are of map pages. They are not held back, since a commit would wait for them too. */
	if (!store->slow_range && request->len >= BLOCK_BYTES)
		store->slow_range = range;
	return store->slow_range == range ? store->slow_until_ns - world_now_ns() : latency_ns();
}

void fake_store_hold_back(const char *key, enum store_verb verb)
{
	vec_push(&holds, (struct refusal){ hash_str(key), verb });
}

void fake_store_forget_holds(void)
{
	holds.len = 0;
}

static bool take_hold(const struct store_request *request)
{
	for (size_t i = 0; i < holds.len; i++) {
		if (holds.items[i].verb == request->verb &&
		    holds.items[i].key_hash == hash_str(request->key)) {
			holds.items[i] = holds.items[--holds.len];
			return true;
		}
	}
	return false;
}

void store_submit(struct store *store, struct store_op *op)
{
	struct attempt *attempt = op->attempt = NEW(struct attempt);
	struct store_request *request = &attempt->request;
	bool is_held = take_hold(&op->request), fails = is_held || chance(conditions.store_fails);
	bool is_late = is_held || (fails && chance(300));

	*attempt = (struct attempt){ store, op, op->request, .loses_answer = fails && chance(500) };
	op->reply = (struct store_reply){ 0 };
	request->key = str_format("%s%s", store->prefix, request->key);
	request->etag = request->etag ? str_dup(request->etag) : NULL;
	request->after = request->after ? str_format("%s%s", store->prefix, request->after) : NULL;
	request->token = request->token ? str_dup(request->token) : NULL;
	request->data = request->verb == STORE_PUT ? mem_dup(request->data, request->len) : NULL;
	if (fake_store_observer.sent)
		fake_store_observer.sent(request);
	if (world_now_ns() < conditions.outage_until_ns || (fails && !is_late && !attempt->loses_answer)) {
		attempt->is_unsent = chance(500);
		world_later(store->loop, latency_ns(), answer_failure, attempt);
		return;
	}
	if (is_late)
		world_later(store->loop, latency_ns(), answer_failure, attempt);
	world_later(NULL, is_late ? chance_below(5 * NS_PER_S) : delay_ns(store, request), take_effect,
		    attempt);
}

void store_abort(struct store *store, struct store_op *op)
{
	if (op->attempt)
		world_later(store->loop, 0, answer_abort, op->attempt);
}
