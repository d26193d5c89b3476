/*
 * One user makes a volume, removes it and uses its name again, while requests on its head are held back. Any
 * command may fail, since the name may be in any state. What must hold is checked in the store.
 */
#include "tests/sim/names.h"

#include <string.h>

#include "base/checksum.h"
#include "blkd/schema/guard.h"
#include "blkd/schema/heads.h"
#include "blkd/schema/node_record.h"
#include "tests/sim/model.h"

enum {
	LIVES_MAX = 3 /* of the name */
};

/* When something last happened, by a hash of what it was. */
struct event {
	struct table_link by_hash;
	uint64_t at_ns;
};

static struct table removals, creations; /* by the volume's id; by the bytes that were sent */
static struct table revivals;		 /* of tombstones, by the key */

static bool holds_back; /* only in some histories, since a write in doubt keeps its name from being deleted */

static uint64_t when(const struct table *events, uint64_t hash)
{
	table_each(event, events, hash, struct event, by_hash)
		return event->at_ns;
	return 0;
}

static void record(struct table *events, uint64_t hash)
{
	struct event *added;

	table_each(event, events, hash, struct event, by_hash) {
		event->at_ns = world_now_ns();
		return;
	}
	added = mem_dup(&(struct event){ .at_ns = world_now_ns() }, sizeof(*added));
	table_add(events, &added->by_hash, hash);
}

static struct head decode(const char *key, const void *data, size_t len)
{
	struct head head = { HEAD_TOMBSTONE };
	struct err err;

	if (data && head_open(&(struct buf){ .data = (uint8_t *)data, .len = len }, key, &head, &err) < 0)
		violation("%s", err.text);
	return head;
}

static struct head stored_head(const char *key)
{
	size_t len;
	const void *data = fake_store_peek(key, &len);

	return decode(key, data, len);
}

void names_see_sent(const struct store_request *request)
{
	if (request->verb == STORE_PUT && request->condition == STORE_IF_ABSENT && head_name_of(request->key))
		record(&creations, checksum(request->data, request->len));
}

static void check_record_is_retired(const char *key)
{
	static const struct object_format format = { "BKN", '1', "node record" };
	struct node_record record = { 0 };
	struct buf bytes = { 0 };
	struct reader in;

	bytes.data = (uint8_t *)fake_store_peek(key, &bytes.len);
	if (object_open(&bytes, &format, key, &in, NULL) == 0)
		node_record_decode(&in, &record);
	if (record.state != RECORD_RETIRED)
		violation("%s is deleted, though its node is not retired", key);
	free(record.gc_roots.items);
}

/*
 * A sender that finds the name free may create its volume again, as a restored backup does. So a creation is
 * late only if it was on its way when the volume was removed.
 */
static void check_put(const struct store_request *request, const struct head *before)
{
	struct head after = decode(request->key, request->data, request->len);
	uint64_t removed_ns = when(&removals, checksum(&after.attrs.id, sizeof(struct id)));
	bool is_tombstone =
		head_listed_as(&(struct store_object){ .size_bytes = request->len }) != LISTED_UNKNOWN;

	if (is_tombstone && after.state != HEAD_TOMBSTONE)
		violation("%s has the size of a tombstone", request->key);
	if (after.state == HEAD_TOMBSTONE && before->state != HEAD_TOMBSTONE)
		record(&removals, checksum(&before->attrs.id, sizeof(struct id)));
	/* A late tombstone does no harm, and is left for the next gc. */
	if (after.state == HEAD_TOMBSTONE && !fake_store_peek(request->key, &(size_t){ 0 }))
		record(&revivals, hash_str(request->key));
	if (after.state != HEAD_TOMBSTONE && !before->epoch && removed_ns &&
	    when(&creations, checksum(request->data, request->len)) < removed_ns)
		violation("a late write brings %s back", request->key);
}

void names_see_landing(const struct store_request *request)
{
	struct head before;

	if (request->verb == STORE_DELETE && str_starts(request->key, NODES_PREFIX))
		check_record_is_retired(request->key);
	if (!head_name_of(request->key))
		return;
	before = stored_head(request->key);
	if (request->verb == STORE_PUT)
		check_put(request, &before);
	else if (before.state != HEAD_TOMBSTONE)
		violation("%s is deleted, though its volume exists", request->key);
}

void names_check_cleared(void)
{
	for (const char *key = NULL; (key = fake_store_next(HEADS_PREFIX, key));) {
		const char *name = head_name_of(key);
		AUTO_FREE char *guards = str_format(GUARDS_PREFIX "%s.", name);
		struct head head = stored_head(key);
		bool is_excused = !head.epoch || when(&revivals, hash_str(key));

		if (!is_excused && !fake_store_count(guards) && head.state == HEAD_TOMBSTONE &&
		    (conditions.store_kind == STORE_HONOURS_ALL || name_is_generated(name)) &&
		    (conditions.store_kind != STORE_CREATES_ON_MATCH || !head.fenced_epochs))
			violation("the tombstone %s outlives gc for no reason", key);
	}
}

static int try(struct host *host, struct command command)
{
	return host_do(host, &command);
}

static void hold_back_sometimes(struct ref_name ref, enum store_verb verb, unsigned thousandths)
{
	AUTO_FREE char *key = str_format(HEADS_PREFIX "%s", ref.volume);

	if (holds_back && chance(thousandths))
		fake_store_hold_back(key, verb);
}

/* Returns the host that has it attached, or NULL. */
static struct host *make_and_use(struct ref_name ref)
{
	struct host *host = any_host();

	hold_back_sometimes(ref, STORE_PUT, 300);
	if (chance(500))
		try(host, (struct command){ DO_CREATE, ref });
	else
		try(host, (struct command){ DO_FORK, { "stem" }, ref, .wait = chance(700) });
	hold_back_sometimes(ref, STORE_PUT, 200);
	return chance(800) && try(host, (struct command){ DO_ATTACH, ref }) == 0 ? host : NULL;
}

struct race {
	struct host *host;
	struct ref_name ref;
};

static int remove_or_attach(void *arg, size_t role, struct err *err)
{
	const struct race *race = arg;

	(void)err;
	fiber_sleep(chance_below(20 * NS_PER_MS));
	if (role == 0)
		try(race->host, (struct command){ DO_REMOVE, race->ref, .force = true, .recursive = true });
	else
		try(any_host(), (struct command){ DO_ATTACH, race->ref });
	return 0;
}

void names_run(void)
{
	struct ref_name ref = { "box-0123456789abcdef" }, snapshot;
	struct host *former = NULL;

	if (!chance(150))
		return;
	if (chance(250))
		STR_SET(ref.volume, "chosen");
	holds_back = chance(500);
	snapshot = ref;
	STR_SET(snapshot.snapshot, "s");
	host_wait_up(&hosts[0]);
	try(&hosts[0], (struct command){ DO_CREATE, { "stem" } });
	for (int life = 0; life < LIVES_MAX; life++) {
		struct host *owner = make_and_use(ref), *remover = any_host();

		/* A host that lost an earlier volume of this name finds that out only now. */
		if (former)
			try(former, (struct command){ DO_SNAPSHOT, snapshot, .wait = true });
		former = owner != remover ? owner : NULL;
		if (former || chance(100))
			try(remover, (struct command){ DO_ATTACH, ref, .force = true });
		hold_back_sometimes(ref, STORE_DELETE, 400);
		fiber_each(1 + chance(200), 2, remove_or_attach, &(struct race){ remover, ref }, NULL);
		if (!name_is_generated(ref.volume) || chance(200))
			try(any_host(), (struct command){ DO_GC });
		fiber_sleep(chance_below(chance(300) ? 3 * NS_PER_S : 300 * NS_PER_MS));
		if (former && chance(500))
			try(former, (struct command){ DO_SNAPSHOT, snapshot, .wait = true });
	}
}
