/* A write composes the record, syncs its new stamp to the log, and swaps the record in the store. */
#include "blkd/volume/own_record.h"

#include <string.h>

#include "base/check.h"
#include "base/version.h"
#include "blkd/schema/released_roots.h"
#include "blkd/schema/takeover_root.h"
#include "blkd/volume/confirm.h"
#include "blkd/volume/membership.h"

/*
 * GC roots often fall out of use in bursts, as when forks are removed. Those within this time share one
 * write.
 */
#define TIDY_DELAY_NS (2 * NS_PER_S)
/*
 * Several round trips to a distant store. Settling is optional, so it must not hold a command for an outage.
 */
#define SETTLE_TIMEOUT_NS (5 * NS_PER_S)
/* A few round trips. It only lets the operator's next command see the change from another node. */
#define ANNOUNCE_WAIT_NS (2 * NS_PER_S)
/* The store has refused the record, which it will not stop doing soon. */
#define ANNOUNCE_RETRY_NS (30 * NS_PER_S)
/*
 * The first release took pack counters from the clock, in microseconds. It cannot reach this one until 2077.
 */
#define FIRST_COUNTER (UINT64_C(3) << 50)
/* An address has 52 bits for the counter. A start beyond this one might run out of counters. */
#define LAST_FIRST_COUNTER ((UINT64_C(1) << 52) - (UINT64_C(1) << 40))
/* It allows a million starts before the node needs a new id. */
#define RANDOM_SKIP_MAX (UINT64_C(1) << 31)
/* Reserved at each start, and again when half are used. It is four times the packs of the largest disk. */
#define COUNTERS_RESERVED (UINT64_C(1) << 26)
/*
 * Garbage above the watermark cannot be freed while the store refuses all writes, so there must be little of
 * it. The record is written when the watermark lags by this many bytes, or by WATERMARK_LAG_MAX packs.
 */
#define WATERMARK_LAG_BYTES_MAX (8 * MIB)
enum {
	WATERMARK_LAG_MAX = 256
};

static void add_gc_root(struct node_record *record, const struct map_root *root, bool is_index)
{
	if (root->height)
		vec_push(&record->gc_roots, (struct gc_root){ .root = *root, .is_index = is_index });
}

struct node_profile own_record_profile(const struct node *node)
{
	struct node_profile profile = { BLKD_VERSION, node_is_cordoned(node) };

	STR_SET(profile.zone, node->config.zone ?: "");
	/* A part of a URL would name another host. */
	if (!STR_SET(profile.url, node->config.url ?: ""))
		*profile.url = '\0';
	return profile;
}

static void compose(struct node *node, struct node_record *record)
{
	size_t kept = 0;

	protection_begin_write(&node->layers.protections, record);
	list_each(volume, &node->volumes_in_doubt, struct volume, in_doubt) {
		add_gc_root(record, &volume->open_commit.root, false);
		add_gc_root(record, &volume->open_commit.index, true);
	}
	vec_sort(&record->gc_roots, gc_root_compare);
	for (size_t i = 0; i < record->gc_roots.len; i++) {
		if (kept == 0 ||
		    gc_root_compare(&record->gc_roots.items[kept - 1], &record->gc_roots.items[i]))
			record->gc_roots.items[kept++] = record->gc_roots.items[i];
	}
	record->gc_roots.len = kept;
	record->watermark = packs_watermark(&node->layers.packs);
	record->profile = own_record_profile(node);
}

static bool counters_run_low(const struct node *node, uint64_t below)
{
	const struct packs *packs = &node->layers.packs;

	return packs->node_id != node->id || packs->counter_limit < packs->next_counter + below;
}

/*
 * At the first write, moves past all counters that another run may have used, on this directory or a copy. A
 * directory store can be put back in time together with the data directory. Neither then shows the counters
 * that replicas still know, so there each start also skips a random number of them.
 */
static int skip_used_counters(struct node *node, struct err *err)
{
	struct packs *packs = &node->layers.packs;

	if (packs->counter_limit)
		return 0;
	packs->next_counter =
		MAX(MAX(packs->next_counter, node->own_record.stored.counter_limit), FIRST_COUNTER);
	if (packs->next_counter > FIRST_COUNTER && str_starts(node->config.store_url, "file:"))
		packs->next_counter += loop_random_u64(node->loop) % RANDOM_SKIP_MAX;
	if (PLANTED("reused pack address"))
		packs->next_counter = FIRST_COUNTER;
	if (packs->next_counter <= LAST_FIRST_COUNTER)
		return 0;
	packs->next_counter = node->identity.counter_limit = 0;
	membership_renounce(node, "its pack counters are used up, as happens if a clock was centuries ahead");
	return err_set(err, -ESTALE, "this node has a new id");
}

static void remember_stamp(struct node *node, const struct node_record *record)
{
	struct identity *identity = &node->identity;

	identity->is_registered |= *record->etag.text != '\0';
	identity->stamp = record->stamp;
	if (identity->next_stamp == record->stamp)
		identity->next_stamp = 0;
}

/* Also returns -ESTALE if the node has lost its id since the record was composed. */
static int swap_own(struct node *node, struct node_record *record, struct err *err)
{
	int rc = record->id == node->id ? node_record_swap(node->bucket, record, err) : 0;

	if (record->id != node->id)
		return err_set(err, -ESTALE, "this node has a new id");
	if (rc == 0)
		remember_stamp(node, record);
	return rc;
}

/*
 * An earlier write of the record may still land, and the log keeps only one such stamp. So that stamp is
 * written once more, after which the earlier write's condition cannot hold. A copy of the data directory
 * knows the stamp too, so nothing else may change with it.
 */
static int shut_out_earlier_write(struct node *node, struct err *err)
{
	struct node_record record = node->own_record.stored;
	int rc;

	COVER("a record's write of unknown outcome was shut out");
	STR_SET(record.name, node->config.name);
	record.stamp = node->identity.next_stamp;
	log_sync(node->log, NULL);
	rc = *record.etag.text ? 0 : node_record_guard(node->bucket, record.id, err);
	if (rc == 0)
		rc = swap_own(node, &record, err);
	if (rc == 0)
		node->own_record.stored = record;
	return rc;
}

static int write_record(struct node *node, struct node_record *record, struct err *err)
{
	struct own_record *own = &node->own_record;
	struct packs *packs = &node->layers.packs;
	bool may_have_twin = confirm_has_work(node);
	uint64_t number = ++own->writes_begun;
	int rc;

	*record = (struct node_record){ .id = node->id, .etag = own->stored.etag };
	STR_SET(record->name, node->config.name);
	compose(node, record);
	own->is_stale = may_have_twin;
	if (may_have_twin)
		record->watermark = own->stored.watermark;
	record->counter_limit = node->identity.counter_limit =
		counters_run_low(node, COUNTERS_RESERVED / 2) ? packs->next_counter + COUNTERS_RESERVED
							      : packs->counter_limit;
	record->stamp = node->identity.next_stamp = loop_random_u64(node->loop) | 1;
	node_save(node);
	/*
	 * After a power cut the node must know the stamp, and must not go back to a map that is no longer
	 * protected.
	 */
	log_sync(node->log, NULL);
	/* A failed log saves nothing, so a restart would still need the old stamp and the old GC roots. */
	if (log_usage(node->log).failed) {
		record->stamp = own->stored.stamp;
		node->identity.next_stamp = 0;
	}
	rc = gc_roots_keep_released(node->bucket, &own->stored, record,
				    may_have_twin || log_usage(node->log).failed, record, err);
	if (rc == 0)
		rc = swap_own(node, record, err);
	protection_end_write(&node->layers.protections, rc == 0);
	if (rc < 0)
		return rc;
	packs->node_id = node->id;
	packs->counter_limit = record->counter_limit;
	own->last_landed_write = number;
	own->bytes_up = bucket_stats(node->bucket)->bytes_up;
	return 0;
}

static int update_once(struct node *node, struct err *err)
{
	struct own_record *own = &node->own_record;
	struct node_record record = { 0 };
	uint64_t id = node->id;
	bool was_registered = node->identity.is_registered;
	int rc = membership_check(node, err);

	if (rc == 0 && !*own->stored.etag.text && (rc = membership_read(node, &own->stored, err)) == 0)
		remember_stamp(node, &own->stored);
	if (rc == 0 && node->identity.next_stamp)
		rc = shut_out_earlier_write(node, err);
	if (rc == 0)
		rc = log_reserve_unless_failed(node->log, err);
	if (rc == 0)
		rc = node->id == id ? skip_used_counters(node, err) : -ESTALE;
	if (rc == 0)
		rc = write_record(node, &record, err);
	if (rc < 0) {
		own->stored.etag = (struct etag){ 0 };
		own->is_stale = true;
		free(record.gc_roots.items);
		return rc;
	}
	free(own->stored.gc_roots.items);
	own->stored = record;
	/* The first write has landed, so from now on the data directory is bound to this store. */
	if (!was_registered && log_reserve_unless_failed(node->log, NULL) == 0) {
		node_save(node);
		log_sync(node->log, NULL);
	}
	return 0;
}

static void updater(void *arg)
{
	struct node *node = arg;
	struct own_record *own = &node->own_record;
	struct deadline deadline = { 0 }; /* it never expires, but it lets the store's refusals through */

	fiber_set_deadline(&deadline);
	while (own->requests_served < own->requests) {
		uint64_t wanted = own->requests;
		struct err err;
		int rc = update_once(node, &err);

		if (rc == -ESTALE)
			continue;
		if (rc < 0) {
			own->failure = err;
			own->failures++;
		}
		membership_record_result(node, rc, &err);
		own->requests_served = wanted;
		waitq_wake(&own->changed);
	}
	own->is_updating = false;
}

static uint64_t request_update(struct node *node)
{
	timer_stop(node->loop, &node->own_record.tidy);
	if (!node->own_record.is_updating)
		fiber_start(node->loop, updater, node);
	node->own_record.is_updating = true;
	return ++node->own_record.requests;
}

int own_record_write(struct node *node, struct err *err)
{
	struct own_record *own = &node->own_record;
	uint64_t failures = own->failures, ticket = request_update(node);
	int rc = 0;

	while (rc == 0 && own->requests_served < ticket)
		rc = node_wait_for_store(node, &own->changed, err);
	return rc == 0 && own->failures != failures ? err_set(err, own->failure.code, "%s", own->failure.text)
						    : rc;
}

int own_record_update(struct node *node, struct err *err)
{
	int rc = membership_wait(node, err);

	return rc < 0 ? rc : own_record_write(node, err);
}

int own_record_reserve_counters(struct node *node, struct err *err)
{
	return counters_run_low(node, COUNTERS_RESERVED / 4) ? own_record_update(node, err) : 0;
}

void own_record_want_vouching(struct volume *volume)
{
	volume->vouching_write = volume->node->own_record.writes_begun + 1;
}

bool own_record_has_vouched(const struct volume *volume)
{
	return volume->node->own_record.last_landed_write >= volume->vouching_write;
}

int own_record_check_by_reading(struct volume *volume, struct err *err)
{
	struct node *node = volume->node;
	uint64_t begun = UINT64_MAX;
	int rc = 0;

	/* A read proves nothing if a write of our own began meanwhile, so it is repeated then. */
	while (rc == 0 && !own_record_has_vouched(volume) && begun != node->own_record.writes_begun) {
		struct node_record record = { 0 };

		begun = node->own_record.writes_begun;
		rc = membership_read(node, &record, err);
		free(record.gc_roots.items);
	}
	return rc;
}

void own_record_settle(struct node *node, bool thorough)
{
	struct deadline deadline = { .at_ns = loop_now_ns(node->loop) + SETTLE_TIMEOUT_NS }, *before;
	uint64_t lag = packs_watermark(&node->layers.packs) - node->own_record.stored.watermark;
	bool has_sent_much =
		bucket_stats(node->bucket)->bytes_up - node->own_record.bytes_up >= WATERMARK_LAG_BYTES_MAX;

	if (!node->own_record.is_stale && !link_is_listed(&node->own_record.root_unused.link) &&
	    lag <= (thorough || has_sent_much ? 0 : WATERMARK_LAG_MAX))
		return;
	before = fiber_set_deadline(&deadline);
	own_record_update(node, NULL);
	fiber_set_deadline(before);
}

static void tidy_fire(struct timer *timer)
{
	struct node *node = container_of(timer, struct node, own_record.tidy);

	if (node->own_record.is_stale && node->membership.state == MEMBERSHIP_MEMBER && !node->stopping)
		request_update(node);
}

static void announce(void *arg)
{
	struct node *node = arg;
	struct own_record *own = &node->own_record;
	struct deadline deadline = { 0 }; /* it never expires, but it lets the store's refusals through */
	struct err err;

	fiber_set_deadline(&deadline);
	while (own->profile_has_changed && node->membership.state != MEMBERSHIP_RETIRED) {
		own->profile_has_changed = false;
		if (own_record_update(node, &err) == 0)
			continue;
		own->profile_has_changed = true;
		fiber_sleep(ANNOUNCE_RETRY_NS);
	}
	own->is_announcing = false;
	waitq_wake(&own->changed);
}

void own_record_announce(struct node *node)
{
	struct own_record *own = &node->own_record;
	const struct deadline *deadline = fiber_deadline();
	uint64_t until_ns = loop_now_ns(node->loop) + ANNOUNCE_WAIT_NS;

	if (deadline && deadline->at_ns)
		until_ns = MIN(until_ns, deadline->at_ns);
	own->profile_has_changed = true;
	if (!own->is_announcing)
		fiber_start(node->loop, announce, node);
	own->is_announcing = true;
	while (own->is_announcing && !bucket_stats(node->bucket)->failing_since_ns &&
	       loop_now_ns(node->loop) < until_ns)
		fiber_wait_for(&own->changed, until_ns - loop_now_ns(node->loop));
}

static void unused_run(struct task *task)
{
	struct node *node = container_of(task, struct node, own_record.root_unused);

	node->own_record.is_stale = true;
	if (!timer_is_running(&node->own_record.tidy))
		timer_start(node->loop, &node->own_record.tidy, TIDY_DELAY_NS);
}

void own_record_init(struct node *node)
{
	node->own_record.root_unused.run = unused_run;
	node->own_record.tidy.fire = tidy_fire;
	node->layers.protections.on_root_unused = &node->own_record.root_unused;
}

static int compare_ids(const void *a, const void *b)
{
	return memcmp(a, b, sizeof(struct id));
}

/* A takeover root is needed until the node has noticed that it has lost the volume. */
static void find_needed_takeover_roots(const struct node *node, const struct store_reply *takeover_roots,
				       bool *needed)
{
	VEC(struct id) held = { 0 };
	struct id id;

	list_each(volume, &node->volumes, struct volume, link) {
		if (!volume_is_fenced(volume))
			vec_push(&held, volume->head.attrs.id);
	}
	vec_sort(&held, compare_ids);
	for (size_t i = 0; i < takeover_roots->objects.len; i++)
		needed[i] = !takeover_root_volume(takeover_roots->objects.items[i].key, &id) ||
			    (held.len && bsearch(&id, held.items, held.len, sizeof(id), compare_ids));
	free(held.items);
}

int own_record_clear_takeovers(struct node *node, struct err *err)
{
	struct store_reply takeover_roots = { 0 };
	uint64_t id = node->id;
	int rc = takeover_roots_list(node->bucket, id, &takeover_roots, err);
	AUTO_FREE bool *needed = mem_zalloc(takeover_roots.objects.len, sizeof(bool));

	if (takeover_roots.objects.len)
		find_needed_takeover_roots(node, &takeover_roots, needed);
	if (rc == 0)
		rc = own_record_update(node, err);
	/* If the node has lost that id meanwhile, the takeover roots are its twin's. */
	for (size_t i = 0; i < takeover_roots.objects.len && rc == 0 && node->id == id; i++)
		rc = needed[i] ? 0 : object_delete(node->bucket, takeover_roots.objects.items[i].key, err);
	store_reply_free(&takeover_roots);
	return rc;
}
