/* The contract of store.h, checked on a fiber. It makes no system call, so it also runs on fakes. */
#include "tests/objstore/contract.h"

#include <stdio.h>
#include <string.h>

#include "base/fiber.h"
#include "client/names.h"

#define EXPECT(condition)                                                                           \
	do {                                                                                        \
		if (!(condition))                                                                   \
			return err_set(err, -EPROTO, "%s:%d: expected %s (%s)", __func__, __LINE__, \
				       #condition, reply.err.text);                                 \
	} while (0)

enum {
	RACERS = 8,
	RACES = 10,
	TRANSIENT_FAILURES_MAX = 20
};

DEFINE_LATCHED(waited_op, struct store_op);

struct race {
	struct store *store;
	unsigned number, winners;
	char etag[STORE_ETAG_MAX];
	char winning_text[32];
};

int store_try(struct store *store, struct store_request request, struct store_reply *reply)
{
	struct waited_op waited = { .op = { .request = request, .done = waited_op_done } };
	int rc;

	store_submit(store, &waited.op);
	rc = latch_wait(&waited.latch);
	store_reply_free(reply ? reply : &waited.op.reply);
	if (reply)
		*reply = waited.op.reply;
	return rc;
}

/* Retries transient failures, since a real server may be busy even on loopback. */
static int call(struct store *store, struct store_request request, struct store_reply *reply)
{
	int rc = -EAGAIN;

	for (int tries = 0; rc == -EAGAIN && tries < TRANSIENT_FAILURES_MAX; tries++)
		rc = store_try(store, request, reply);
	return rc;
}

static int put(struct store *store, const char *key, const char *text, enum store_condition condition,
	       const char *etag, struct store_reply *reply)
{
	struct store_request request = { .verb = STORE_PUT,
					 .key = key,
					 .data = text,
					 .len = strlen(text),
					 .condition = condition,
					 .etag = etag };

	return call(store, request, reply);
}

static int get(struct store *store, const char *key, uint64_t offset, uint64_t len, struct store_reply *reply)
{
	return call(store,
		    (struct store_request){ .verb = STORE_GET, .key = key, .offset = offset, .len = len },
		    reply);
}

static int erase(struct store *store, const char *key, struct store_reply *reply)
{
	return call(store, (struct store_request){ .verb = STORE_DELETE, .key = key }, reply);
}

static bool holds(const struct store_reply *reply, const char *text)
{
	return reply->body.len == strlen(text) &&
	       (!*text || memcmp(reply->body.data, text, strlen(text)) == 0);
}

static int check_objects(struct store *store, struct err *err)
{
	AUTO_REPLY struct store_reply reply = { 0 };

	EXPECT(get(store, "gc", 0, 0, &reply) == -ENOENT);
	EXPECT(get(store, "packs/none/1", 5, 5, &reply) == -ENOENT);
	EXPECT(erase(store, "packs/none/1", &reply) == 0);
	EXPECT(put(store, "gc", "0123456789", STORE_ALWAYS, NULL, &reply) == 0);
	EXPECT(get(store, "gc", 0, 0, &reply) == 0 && holds(&reply, "0123456789"));
	EXPECT(get(store, "gc", 0, 1, &reply) == 0 && holds(&reply, "0"));
	EXPECT(get(store, "gc", 3, 7, &reply) == 0 && holds(&reply, "3456789"));
	EXPECT(get(store, "gc", 0, 10, &reply) == 0 && holds(&reply, "0123456789"));
	EXPECT(get(store, "gc", 3, 8, &reply) == -ERANGE);
	EXPECT(get(store, "gc", 10, 1, &reply) == -ERANGE);
	EXPECT(put(store, "gc", "", STORE_ALWAYS, NULL, &reply) == 0);
	EXPECT(get(store, "gc", 0, 0, &reply) == 0 && holds(&reply, ""));
	EXPECT(get(store, "gc", 0, 1, &reply) == -ERANGE);
	EXPECT(erase(store, "gc", &reply) == 0);
	EXPECT(get(store, "gc", 0, 0, &reply) == -ENOENT);
	return 0;
}

static int check_large_object(struct store *store, struct err *err)
{
	AUTO_REPLY struct store_reply reply = { 0 };
	size_t len = 5 * MIB + 3;
	AUTO_FREE uint8_t *data = mem_alloc(len);
	struct store_request request = { .verb = STORE_PUT, .key = "packs/n/1", .data = data, .len = len };

	loop_random(fiber_loop(), data, len);
	EXPECT(call(store, request, &reply) == 0);
	EXPECT(get(store, request.key, 0, 0, &reply) == 0 && reply.body.len == len);
	EXPECT(memcmp(reply.body.data, data, len) == 0);
	EXPECT(get(store, request.key, MIB + 1, 2 * MIB, &reply) == 0 && reply.body.len == 2 * MIB);
	EXPECT(memcmp(reply.body.data, data + MIB + 1, 2 * MIB) == 0);
	return 0;
}

static int check_names(struct store *store, struct err *err)
{
	AUTO_REPLY struct store_reply reply = { 0 };
	AUTO_FREE char *longest = str_format("heads/%0*d", NAME_LEN_MAX, 7);
	const char *keys[] = { "heads/disk",  "heads/Disk", "heads/disk.new",
			       "heads/a..b.", "heads/A_-",  longest };

	for (size_t i = 0; i < ARRAY_LEN(keys); i++)
		EXPECT(put(store, keys[i], keys[i], STORE_IF_ABSENT, NULL, &reply) == 0);
	for (size_t i = 0; i < ARRAY_LEN(keys); i++)
		EXPECT(get(store, keys[i], 0, 0, &reply) == 0 && holds(&reply, keys[i]));
	return 0;
}

static int check_conditions(struct store *store, struct err *err)
{
	AUTO_REPLY struct store_reply reply = { 0 };
	char first[STORE_ETAG_MAX], second[STORE_ETAG_MAX];

	EXPECT(put(store, "nodes/1", "one", STORE_IF_ABSENT, NULL, &reply) == 0 && *reply.etag);
	STR_SET(first, reply.etag);
	EXPECT(put(store, "nodes/1", "two", STORE_IF_ABSENT, NULL, &reply) == -ESTALE);
	EXPECT(get(store, "nodes/1", 0, 0, &reply) == 0 && holds(&reply, "one"));
	EXPECT(strcmp(reply.etag, first) == 0);
	EXPECT(put(store, "nodes/1", "two", STORE_IF_MATCH, first, &reply) == 0);
	STR_SET(second, reply.etag);
	EXPECT(strcmp(first, second) != 0);
	EXPECT(put(store, "nodes/1", "six", STORE_IF_MATCH, first, &reply) == -ESTALE);
	EXPECT(get(store, "nodes/1", 0, 0, &reply) == 0 && holds(&reply, "two"));
	EXPECT(strcmp(reply.etag, second) == 0);
	return 0;
}

static int race_once(void *arg, size_t index, struct err *err)
{
	AUTO_REPLY struct store_reply reply = { 0 };
	struct race *race = arg;
	AUTO_FREE char *text = str_format("race %u racer %zu", race->number, index);
	int rc = put(race->store, "heads/raced", text, race->number ? STORE_IF_MATCH : STORE_IF_ABSENT,
		     race->etag, &reply);

	EXPECT(rc == 0 || rc == -ESTALE);
	if (rc == 0) {
		race->winners++;
		STR_SET(race->winning_text, text);
	}
	return 0;
}

static int check_races(struct store *store, struct err *err)
{
	AUTO_REPLY struct store_reply reply = { 0 };
	struct race race = { .store = store };

	for (; race.number < RACES; race.number++) {
		race.winners = 0;
		if (fiber_each(RACERS, RACERS, race_once, &race, err) < 0)
			return -EPROTO;
		EXPECT(race.winners == 1);
		EXPECT(get(store, "heads/raced", 0, 0, &reply) == 0 && holds(&reply, race.winning_text));
		STR_SET(race.etag, reply.etag);
	}
	return 0;
}

static int put_numbered(void *arg, size_t index, struct err *err)
{
	AUTO_REPLY struct store_reply reply = { 0 };
	AUTO_FREE char *key = str_format("many/%zu/%zu", index % 3, index);

	EXPECT(put(arg, key, key, STORE_ALWAYS, NULL, &reply) == 0);
	return 0;
}

/* Each listed key must be one of put_numbered's, and come once. */
static int check_listed(struct store *store, const char *prefix, size_t many, size_t expected,
			struct err *err)
{
	AUTO_REPLY struct store_reply reply = { 0 };
	AUTO_FREE bool *seen = mem_zalloc(many + 1, sizeof(bool));
	size_t count = 0;

	do {
		struct store_request request = { .verb = STORE_LIST, .key = prefix, .token = reply.token };

		EXPECT(store_try(store, request, &reply) == 0);
		for (size_t i = 0; i < reply.objects.len; i++, count++) {
			const struct store_object *object = &reply.objects.items[i];
			size_t index = many;

			EXPECT(str_starts(object->key, prefix) && object->size_bytes == strlen(object->key));
			EXPECT(sscanf(object->key, "many/%*u/%zu", &index) == 1 && index < many &&
			       !seen[index]);
			EXPECT(object->modified_unix_ns + 3600 * NS_PER_S > loop_wall_ns(fiber_loop()));
			EXPECT(object->modified_unix_ns < loop_wall_ns(fiber_loop()) + 3600 * NS_PER_S);
			EXPECT(object->version);
			seen[index] = true;
		}
	} while (reply.token);
	EXPECT(count == expected);
	return 0;
}

static int check_listing(struct store *store, size_t many, struct err *err)
{
	if (check_listed(store, "", 0, 0, err) < 0 || fiber_each(many, 16, put_numbered, store, err) < 0 ||
	    check_listed(store, "", many, many, err) < 0 || check_listed(store, "ma", many, many, err) < 0 ||
	    check_listed(store, "many/2/", many, many / 3, err) < 0 ||
	    check_listed(store, "many/3", many, 0, err) < 0 || check_listed(store, "none/", many, 0, err) < 0)
		return -EPROTO;
	return 0;
}

/* A listing shows the version that a GET does, and may start after a key. */
static int check_versions(struct store *store, struct err *err)
{
	AUTO_REPLY struct store_reply reply = { 0 };
	struct store_request request = { .verb = STORE_LIST, .key = "nodes/", .after = "nodes/1" };
	uint64_t version;

	EXPECT(put(store, "nodes/2", "second", STORE_IF_ABSENT, NULL, &reply) == 0);
	EXPECT(get(store, "nodes/2", 0, 0, &reply) == 0);
	version = store_version(reply.etag);
	EXPECT(call(store, request, &reply) == 0 && reply.objects.len);
	EXPECT(strcmp(vec_last(&reply.objects)->key, "nodes/2") == 0 &&
	       vec_last(&reply.objects)->version == version);
	return 0;
}

static int check_abort(struct store *store, struct err *err)
{
	struct waited_op waited = { .op = { .request = { .verb = STORE_GET, .key = "packs/n/1" },
					    .done = waited_op_done } };
	AUTO_REPLY struct store_reply reply = { 0 };
	bool finished_early;
	int rc;

	store_submit(store, &waited.op);
	store_abort(store, &waited.op);
	finished_early = waited.latch.open;
	rc = latch_wait(&waited.latch);
	reply = waited.op.reply;
	EXPECT(!finished_early && (rc == 0 || rc == -ECANCELED));
	return 0;
}

int store_contract_check(struct store *store, size_t many, struct err *err)
{
	if (check_listing(store, many, err) < 0 || check_objects(store, err) < 0 ||
	    check_large_object(store, err) < 0 || check_names(store, err) < 0 ||
	    check_conditions(store, err) < 0 || check_versions(store, err) < 0 ||
	    check_races(store, err) < 0 || check_abort(store, err) < 0)
		return -EPROTO;
	return 0;
}
