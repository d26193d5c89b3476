/*
 * Names are swept in batches, and the order is the protocol: know each tombstone's version, list the guards,
 * and then delete that version. A write that puts a guard later finds the tombstone, or finds it gone.
 */
#include "blkd/volume/sweep.h"

#include <string.h>

#include "base/check.h"
#include "blkd/schema/guard.h"
#include "blkd/volume/formats.h"
#include "blkd/volume/traits.h"

/* Volumes are often removed in bursts, and those within this time share the listings of one batch. */
#define GATHER_NS (20 * NS_PER_MS)
enum {
	BATCH_MAX = 1000,
	QUEUE_MAX = 50000,     /* about 10 MB; `gc` finds the names beyond these */
	DELETES_AT_ONCE = 32,  /* hides the store's latency, and leaves most of its slots to guests */
	EPOCHS_REMEMBERED = 64 /* by a head's fenced_epochs */
};

struct dead_name {
	struct etag etag;
	bool was_forced; /* an owner may not know that it has lost the volume */
	bool is_guarded;
	char name[];
};

struct guard {
	const struct dead_name *of;
	uint64_t number;
};

struct batch {
	struct node *node;
	struct dead_name **names;
	size_t count;
	VEC(struct guard) needless; /* guards against a fault that this store does not have */
};

static struct dead_name *dead_name_new(const char *name, const struct head *tombstone,
				       const struct etag *etag)
{
	struct dead_name *dead = mem_zalloc(1, sizeof(*dead) + strlen(name) + 1);

	ASSERT(tombstone->state == HEAD_TOMBSTONE && *etag->text);
	dead->etag = *etag;
	dead->was_forced = tombstone->fenced_epochs || tombstone->epoch > EPOCHS_REMEMBERED;
	memcpy(dead->name, name, strlen(name) + 1);
	return dead;
}

static int compare_dead_names(const void *a, const void *b)
{
	return strcmp((*(struct dead_name *const *)a)->name, (*(struct dead_name *const *)b)->name);
}

static int compare_with_name(const void *name, const void *dead)
{
	return strcmp(name, (*(struct dead_name *const *)dead)->name);
}

static void apply_guard(struct batch *batch, const char *key)
{
	char name[NAME_SIZE];
	uint64_t number;
	struct dead_name **end = batch->names + batch->count, **dead;

	if (!guard_key_parse(key, name, &number) ||
	    !(dead = bsearch(name, batch->names, batch->count, sizeof(*batch->names), compare_with_name)))
		return;
	if (number != GUARD_CREATION && batch->node->traits.found.refuses_missing) {
		vec_push(&batch->needless, (struct guard){ *dead, number });
		return;
	}
	/* A name that was made and removed twice may be here twice. */
	while (dead > batch->names && strcmp(dead[-1]->name, name) == 0)
		dead--;
	for (; dead < end && strcmp((*dead)->name, name) == 0; dead++)
		(*dead)->is_guarded = true;
}

/* Guards are few, so one listing of all those whose names begin alike does for the batch. */
static int read_guards(struct batch *batch, struct err *err)
{
	const char *first = batch->names[0]->name, *last = batch->names[batch->count - 1]->name;
	AUTO_LISTING struct bucket_listing listing = { 0 };
	AUTO_FREE char *prefix = NULL;
	int common = 0, rc = 0;

	while (first[common] && first[common] == last[common])
		common++;
	prefix = str_format(GUARDS_PREFIX "%.*s", common, first);
	listing.prefix = prefix;
	while (rc == 0 && !listing.is_complete) {
		rc = bucket_list_next(batch->node->bucket, &listing, err);
		for (size_t i = 0; i < listing.page.objects.len; i++)
			apply_guard(batch, listing.page.objects.items[i].key);
	}
	return rc;
}

static bool may_go(const struct store_traits *traits, const struct dead_name *dead)
{
	return traits->deletes && !dead->is_guarded &&
	       (traits->refuses_missing || !dead->was_forced || PLANTED("forced name deleted"));
}

static int delete_one(void *arg, size_t index, struct err *err)
{
	struct batch *batch = arg;
	const struct dead_name *dead = batch->names[index];
	struct node *node = batch->node;
	int rc = fiber_check_deadline("the store", err);

	if (rc < 0 || !may_go(&node->traits.found, dead) || node->stopping)
		return rc;
	rc = (node->traits.found.deletes_if_match ? head_delete_if_match : head_delete_finally)(
		node->bucket, dead->name, &dead->etag, err);
	return rc == -ESTALE || rc == -EAGAIN ? 0 : rc;
}

static int delete_guard(void *arg, size_t index, struct err *err)
{
	const struct batch *batch = arg;
	const struct guard *guard = &batch->needless.items[index];

	return guard_delete(batch->node->bucket, guard->of->name, guard->number, err);
}

/* Frees the names. Fails with -EPROTO while a node of the first release is active. */
static int sweep_batch(struct batch *batch, struct err *err)
{
	int rc = batch->count ? formats_allow(batch->node, FORMAT_DELETED_NAMES, err) : 1;

	if (rc == 0)
		rc = traits_wait(batch->node, err);
	if (rc == 0) {
		qsort(batch->names, batch->count, sizeof(*batch->names), compare_dead_names);
		rc = read_guards(batch, err);
	}
	if (rc == 0)
		rc = fiber_each(batch->needless.len, DELETES_AT_ONCE, delete_guard, batch, err);
	if (rc == 0)
		rc = fiber_each(batch->count, DELETES_AT_ONCE, delete_one, batch, err);
	for (size_t i = 0; i < batch->count; i++)
		free(batch->names[i]);
	free(batch->needless.items);
	return MIN(rc, 0);
}

/* A failure leaves the tombstones for `gc`, which reports it. */
static void sweep_queue(void *arg)
{
	struct node *node = arg;
	struct sweeper *sweeper = &node->sweeper;
	struct deadline deadline = { 0 }; /* it never expires, but it lets the store's refusals through */
	struct err err;

	fiber_set_deadline(&deadline);
	fiber_set_background(true);
	while (sweeper->queue.len) {
		AUTO_FREE struct dead_name **names = NULL;
		size_t count;

		if (sweeper->queue.len < BATCH_MAX)
			fiber_sleep(GATHER_NS);
		count = MIN(sweeper->queue.len, BATCH_MAX);
		sweeper->queue.len -= count;
		names = mem_dup(sweeper->queue.items + sweeper->queue.len, count * sizeof(*names));
		sweep_batch(&(struct batch){ node, names, count }, &err);
	}
	sweeper->is_running = false;
	waitq_wake(&sweeper->idle);
}

void sweep_later(struct node *node, const char *name, const struct head *tombstone, const struct etag *etag)
{
	struct sweeper *sweeper = &node->sweeper;

	if (!name_is_generated(name) || sweeper->queue.len == QUEUE_MAX)
		return;
	vec_push(&sweeper->queue, dead_name_new(name, tombstone, etag));
	if (!sweeper->is_running)
		fiber_start(node->loop, sweep_queue, node);
	sweeper->is_running = true;
}

int sweep_wait(struct node *node, struct err *err)
{
	int rc = 0;

	while (rc == 0 && node->sweeper.is_running)
		rc = node_wait_for_store(node, &node->sweeper.idle, err);
	return rc;
}

struct search {
	struct head_scan scan;
	struct node *node;
	VEC(struct dead_name *) names;
};

static int sweep_found(struct search *search, struct err *err)
{
	struct batch batch = { search->node, search->names.items, search->names.len };
	int rc = sweep_batch(&batch, err);

	search->names.len = 0;
	return rc;
}

static bool is_out_of_reach(struct head_scan *scan, const char *name)
{
	const struct search *search = container_of(scan, struct search, scan);

	return !search->node->traits.found.deletes_if_match && !name_is_generated(name);
}

static int add_found(struct head_scan *scan, const char *name, const struct head *tombstone, struct err *err)
{
	struct search *search = container_of(scan, struct search, scan);

	vec_push(&search->names, dead_name_new(name, tombstone, &scan->etag));
	return search->names.len == BATCH_MAX ? sweep_found(search, err) : 0;
}

int sweep_tombstones(struct node *node, const struct tombstones *found, struct err *err)
{
	struct tombstones again = { found->before_unix_ns };
	struct search search = { { node->bucket, &node->object_cache, add_found, is_out_of_reach,
				   .tombstones = &again, .visits_tombstones = true },
				 node };
	struct name_range range = found->generated;
	int rc = *range.first || *found->chosen.first ? formats_allow(node, FORMAT_DELETED_NAMES, err) : 1;

	if (rc == 0)
		rc = traits_wait(node, err);
	if (node->traits.found.deletes_if_match && *found->chosen.first) {
		name_range_add(&range, found->chosen.first);
		name_range_add(&range, found->chosen.last);
	}
	if (rc != 0 || !*range.first || !node->traits.found.deletes)
		return MIN(rc, 0);
	/* Without its last character, the first name sorts just before itself. */
	range.first[strlen(range.first) - 1] = '\0';
	search.scan.after = *range.first ? range.first : NULL;
	search.scan.last = range.last;
	rc = head_scan_run(&search.scan, err);
	if (rc == 0)
		rc = sweep_found(&search, err);
	for (size_t i = 0; i < search.names.len; i++)
		free(search.names.items[i]);
	free(search.names.items);
	return rc;
}
