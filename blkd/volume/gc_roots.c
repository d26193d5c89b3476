#include "blkd/volume/gc_roots.h"

#include <string.h>

#include "base/check.h"
#include "blkd/schema/collector_record.h"
#include "blkd/schema/takeover_root.h"
#include "blkd/volume/confirm.h"
#include "blkd/volume/membership.h"

#define TIDY_DELAY_NS (2 * NS_PER_S)
#define SETTLE_TIMEOUT_NS (5 * NS_PER_S)
/* Release 1 took pack counters from the clock, in microseconds. This is beyond its reach until the year 2077.
 */
#define FIRST_COUNTER (UINT64_C(3) << 50)
/* Where a start still has room for its packs; an address has 52 bits for the counter. */
#define LAST_FIRST_COUNTER ((UINT64_C(1) << 52) - (UINT64_C(1) << 40))
/* At each start, and again when half are used. It is four times the packs of the largest disk. */
#define COUNTERS_RESERVED (UINT64_C(1) << 26)
/* Garbage above the watermark cannot be freed while the store refuses all writes, so there must be little. */
#define WATERMARK_LAG_BYTES_MAX (8 * MIB)
enum {
	WATERMARK_LAG_MAX = 256
};

static bool is_anchored(const struct protection *protection)
{
	return protection->guard && (protection->in_root || protection->in_snapshot);
}

static int compare_gc_roots(const void *a, const void *b)
{
	const struct block_addr *x = &((const struct gc_root *)a)->root.ptr.addr,
				*y = &((const struct gc_root *)b)->root.ptr.addr;

	return x->node != y->node ? compare_u64(x->node, y->node) : compare_u64(x->number, y->number);
}

static void add_gc_root(struct node_record *record, const struct map_root *root, bool is_index)
{
	if (root->height)
		vec_push(&record->gc_roots, (struct gc_root){ .root = *root, .is_index = is_index });
}

static void compose(const struct node *node, struct node_record *record)
{
	size_t kept = 0;

	list_each(layer, &node->layers.published, struct layer, listed) {
		if (!is_anchored(&layer->protection))
			add_gc_root(record, &layer->base, false);
	}
	list_each(volume, &node->volumes_in_doubt, struct volume, in_doubt) {
		add_gc_root(record, &volume->open_commit.root, false);
		add_gc_root(record, &volume->open_commit.index, true);
	}
	vec_sort(&record->gc_roots, compare_gc_roots);
	for (size_t i = 0; i < record->gc_roots.len; i++) {
		if (kept == 0 ||
		    compare_gc_roots(&record->gc_roots.items[kept - 1], &record->gc_roots.items[i]))
			record->gc_roots.items[kept++] = record->gc_roots.items[i];
	}
	record->gc_roots.len = kept;
	record->watermark = packs_watermark(&node->layers.packs);
}

static void begin_pinning(struct node *node)
{
	list_each(layer, &node->layers.published, struct layer, listed) {
		layer->protection.pinning = !is_anchored(&layer->protection);
		layer->protection.pinned &= layer->protection.pinning;
	}
}

/*
 * A running collector may have read a head before a pinned root moved into it, so it has to see the pin
 * still. One that starts later will find the root in the head.
 */
static int keep_released(struct node *node, struct node_record *record, bool keeps_all, struct err *err)
{
	const struct node_record *stored = &node->gc_roots.stored;
	size_t in_use = record->gc_roots.len;
	struct collector collector;
	bool asked = false;

	for (size_t i = 0; i < stored->gc_roots.len; i++) {
		struct gc_root gc_root = stored->gc_roots.items[i];

		if (in_use &&
		    bsearch(&gc_root, record->gc_roots.items, in_use, sizeof(gc_root), compare_gc_roots))
			continue;
		if (!gc_root.released_in && keeps_all) {
			vec_push(&record->gc_roots, gc_root);
			continue;
		}
		if (!asked && collector_get(node->bucket, &collector, err) < 0)
			return err->code;
		asked = true;
		if (!collector.running || (gc_root.released_in && gc_root.released_in != collector.run))
			continue;
		COVER("a pin was released while a collector ran");
		gc_root.released_in = collector.run;
		vec_push(&record->gc_roots, gc_root);
	}
	return 0;
}

static void end_pinning(struct node *node, bool written)
{
	list_each(layer, &node->layers.published, struct layer, listed) {
		if (written && layer->protection.pinning) {
			layer_set_guard(&node->layers, layer, 0);
			layer->protection = (struct protection){ .pinned = true };
		}
		layer->protection.pinning = false;
	}
}

static bool counters_run_low(const struct node *node, uint64_t below)
{
	const struct packs *packs = &node->layers.packs;

	return packs->node_id != node->id || packs->counter_limit < packs->next_counter + below;
}

/* No other run of a daemon, on this data directory or a copy, has had the counters that this one goes on
 * with. */
static int skip_used_counters(struct node *node, struct err *err)
{
	struct packs *packs = &node->layers.packs;

	if (packs->counter_limit)
		return 0;
	packs->next_counter =
		MAX(MAX(packs->next_counter, node->gc_roots.stored.counter_limit), FIRST_COUNTER);
	if (PLANTED("reused pack address"))
		packs->next_counter = FIRST_COUNTER;
	if (packs->next_counter <= LAST_FIRST_COUNTER)
		return 0;
	packs->next_counter = node->identity.counter_limit = 0;
	membership_renounce(node, "its pack counters are used up, as happens if a clock was centuries ahead");
	return err_set(err, -ESTALE, "this node has a new id");
}

static void note_stamp_landed(struct node *node, const struct node_record *record)
{
	struct identity *identity = &node->identity;

	identity->is_registered |= *record->etag.text != '\0';
	identity->stamp = record->stamp;
	if (identity->next_stamp == record->stamp)
		identity->next_stamp = 0;
}

/* -ESTALE also if the node has lost the id since the record was composed. */
static int swap_own(struct node *node, struct node_record *record, struct err *err)
{
	int rc = record->id == node->id ? node_record_swap(node->bucket, record, err) : 0;

	if (record->id != node->id)
		return err_set(err, -ESTALE, "this node has a new id");
	if (rc == 0)
		note_stamp_landed(node, record);
	return rc;
}

/*
 * An earlier write may still land, and the log has room for only its stamp. So that stamp is used once more,
 * to shut the write out. A copy of the data directory knows the stamp too, so nothing else may change with
 * it.
 */
static int shut_out_earlier_write(struct node *node, struct err *err)
{
	struct node_record record = node->gc_roots.stored;
	int rc;

	COVER("a record's write of unknown outcome was shut out");
	STR_SET(record.name, node->config.name);
	record.stamp = node->identity.next_stamp;
	log_sync(node->log, NULL);
	rc = swap_own(node, &record, err);
	if (rc == 0)
		node->gc_roots.stored = record;
	return rc;
}

static int write_record(struct node *node, struct node_record *record, struct err *err)
{
	struct gc_roots *gc_roots = &node->gc_roots;
	struct packs *packs = &node->layers.packs;
	bool may_have_twin = confirm_has_work(node);
	uint64_t number = ++gc_roots->begun;
	int rc;

	*record = (struct node_record){ .id = node->id, .etag = gc_roots->stored.etag };
	STR_SET(record->name, node->config.name);
	compose(node, record);
	begin_pinning(node);
	gc_roots->stale = may_have_twin;
	if (may_have_twin)
		record->watermark = gc_roots->stored.watermark;
	record->counter_limit = node->identity.counter_limit =
		counters_run_low(node, COUNTERS_RESERVED / 2) ? packs->next_counter + COUNTERS_RESERVED
							      : packs->counter_limit;
	record->stamp = node->identity.next_stamp = loop_random_u64(node->loop) | 1;
	node_save(node);
	/* After a power cut the node must know the stamp, and not go back to a map that it no longer pins. */
	log_sync(node->log, NULL);
	/* A log that has failed takes no notes, so a restart would need the old stamp and the old roots. */
	if (log_usage(node->log).failed) {
		record->stamp = gc_roots->stored.stamp;
		node->identity.next_stamp = 0;
	}
	rc = keep_released(node, record, may_have_twin || log_usage(node->log).failed, err);
	if (rc == 0)
		rc = swap_own(node, record, err);
	end_pinning(node, rc == 0);
	if (rc < 0)
		return rc;
	packs->node_id = node->id;
	packs->counter_limit = record->counter_limit;
	gc_roots->landed = number;
	gc_roots->bytes_up = bucket_stats(node->bucket)->bytes_up;
	return 0;
}

static int update_once(struct node *node, struct err *err)
{
	struct gc_roots *gc_roots = &node->gc_roots;
	struct node_record record = { 0 };
	uint64_t id = node->id;
	bool was_registered = node->identity.is_registered;
	int rc = membership_check(node, err);

	if (rc == 0 && !*gc_roots->stored.etag.text &&
	    (rc = membership_read(node, &gc_roots->stored, err)) == 0)
		note_stamp_landed(node, &gc_roots->stored);
	if (rc == 0 && node->identity.next_stamp)
		rc = shut_out_earlier_write(node, err);
	if (rc == 0)
		rc = log_reserve_unless_failed(node->log, err);
	if (rc == 0)
		rc = node->id == id ? skip_used_counters(node, err) : -ESTALE;
	if (rc == 0)
		rc = write_record(node, &record, err);
	if (rc < 0) {
		gc_roots->stored.etag = (struct etag){ 0 };
		gc_roots->stale = true;
		free(record.gc_roots.items);
		return rc;
	}
	free(gc_roots->stored.gc_roots.items);
	gc_roots->stored = record;
	gc_roots->unvetted = false;
	/* From now on the data directory keeps to this store. */
	if (!was_registered && log_reserve_unless_failed(node->log, NULL) == 0) {
		node_save(node);
		log_sync(node->log, NULL);
	}
	return 0;
}

static void updater(void *arg)
{
	struct node *node = arg;
	struct gc_roots *gc_roots = &node->gc_roots;
	struct deadline deadline = { 0 }; /* with no deadline; it only lets the store's refusals through */

	fiber_set_deadline(&deadline);
	while (gc_roots->written < gc_roots->wanted) {
		uint64_t wanted = gc_roots->wanted;
		struct err err;
		int rc = update_once(node, &err);

		if (rc == -ESTALE)
			continue;
		if (rc < 0) {
			gc_roots->failure = err;
			gc_roots->failures++;
		}
		membership_note_result(node, rc, &err);
		gc_roots->written = wanted;
		waitq_wake(&gc_roots->changed);
	}
	gc_roots->updating = false;
}

static uint64_t request_update(struct node *node)
{
	timer_stop(node->loop, &node->gc_roots.tidy);
	if (!node->gc_roots.updating)
		fiber_start(node->loop, updater, node);
	node->gc_roots.updating = true;
	return ++node->gc_roots.wanted;
}

int gc_roots_write(struct node *node, struct err *err)
{
	struct gc_roots *gc_roots = &node->gc_roots;
	uint64_t failures = gc_roots->failures, ticket = request_update(node);
	int rc = 0;

	while (rc == 0 && gc_roots->written < ticket)
		rc = node_wait_for_store(node, &gc_roots->changed, err);
	return rc == 0 && gc_roots->failures != failures
		       ? err_set(err, gc_roots->failure.code, "%s", gc_roots->failure.text)
		       : rc;
}

int gc_roots_update(struct node *node, struct err *err)
{
	int rc = membership_wait(node, err);

	return rc < 0 ? rc : gc_roots_write(node, err);
}

int gc_roots_reserve_counters(struct node *node, struct err *err)
{
	return counters_run_low(node, COUNTERS_RESERVED / 4) ? gc_roots_update(node, err) : 0;
}

void gc_roots_want_vouching(struct volume *volume)
{
	volume->vouching_write = volume->node->gc_roots.begun + 1;
}

bool gc_roots_have_vouched(const struct volume *volume)
{
	return volume->node->gc_roots.landed >= volume->vouching_write;
}

int gc_roots_check_by_reading(struct volume *volume, struct err *err)
{
	struct node *node = volume->node;
	uint64_t begun = UINT64_MAX;
	int rc = 0;

	/* A read that a write overtakes checks nothing. */
	while (rc == 0 && !gc_roots_have_vouched(volume) && begun != node->gc_roots.begun) {
		struct node_record record = { 0 };

		begun = node->gc_roots.begun;
		rc = membership_read(node, &record, err);
		free(record.gc_roots.items);
	}
	return rc;
}

void gc_roots_settle(struct node *node, bool thorough)
{
	struct deadline deadline = { .at_ns = loop_now_ns(node->loop) + SETTLE_TIMEOUT_NS }, *before;
	uint64_t lag = packs_watermark(&node->layers.packs) - node->gc_roots.stored.watermark;
	bool has_sent_much =
		bucket_stats(node->bucket)->bytes_up - node->gc_roots.bytes_up >= WATERMARK_LAG_BYTES_MAX;

	if (!node->gc_roots.stale && !link_is_listed(&node->gc_roots.unused.link) &&
	    lag <= (thorough || has_sent_much ? 0 : WATERMARK_LAG_MAX))
		return;
	before = fiber_set_deadline(&deadline);
	gc_roots_update(node, NULL);
	fiber_set_deadline(before);
}

static void tidy_fire(struct timer *timer)
{
	struct node *node = container_of(timer, struct node, gc_roots.tidy);

	if (node->gc_roots.stale && node->membership.state == MEMBERSHIP_MEMBER && !node->stopping)
		request_update(node);
}

static void unused_run(struct task *task)
{
	struct node *node = container_of(task, struct node, gc_roots.unused);

	node->gc_roots.stale = true;
	if (!timer_is_running(&node->gc_roots.tidy))
		timer_start(node->loop, &node->gc_roots.tidy, TIDY_DELAY_NS);
}

void gc_roots_init(struct node *node)
{
	node->gc_roots.unused.run = unused_run;
	node->gc_roots.tidy.fire = tidy_fire;
	node->layers.on_pin_unused = &node->gc_roots.unused;
}

static int compare_ids(const void *a, const void *b)
{
	return memcmp(a, b, sizeof(struct id));
}

/* A hold is needed until the node has noticed that it has lost the volume. */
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

int gc_roots_clear_takeovers(struct node *node, struct err *err)
{
	struct store_reply takeover_roots = { 0 };
	uint64_t id = node->id;
	int rc = takeover_roots_list(node->bucket, id, &takeover_roots, err);
	AUTO_FREE bool *needed = mem_zalloc(takeover_roots.objects.len, sizeof(bool));

	if (takeover_roots.objects.len)
		find_needed_takeover_roots(node, &takeover_roots, needed);
	if (rc == 0)
		rc = gc_roots_update(node, err);
	/* If the node has lost that id meanwhile, the holds are its twin's. */
	for (size_t i = 0; i < takeover_roots.objects.len && rc == 0 && node->id == id; i++)
		rc = needed[i] ? 0 : object_delete(node->bucket, takeover_roots.objects.items[i].key, err);
	store_reply_free(&takeover_roots);
	return rc;
}

#define each_guarded(layer, volume)                                                                          \
	table_each(layer, &(volume)->node->layers.by_guard, hash_u64((volume)->key), struct layer, by_guard) \
		if ((layer)->protection.guard == (volume)->key)

/* Counts the holds that the commit and its volume's edits have on each layer; with 0 it clears the counts. */
static void count_own_references(const struct commit_scope *scope, unsigned each)
{
	if (scope->root)
		scope->root->protection.own_references =
			each ? scope->root->protection.own_references + each : 0;
	for (size_t i = 0; i < scope->snapshot_count; i++) {
		struct protection *protection = &scope->snapshots[i]->protection;

		protection->own_references = each ? protection->own_references + each : 0;
	}
}

static bool has_other_users(const struct layer *layer, const struct commit_scope *scope)
{
	const struct layer *child = list_first(&layer->children, struct layer, sibling);

	return layer->refcount > layer->protection.own_references || layer_forks(layer) ||
	       (child && child != scope->volume->active);
}

static bool needs_pin(const struct layer *layer, const struct commit_scope *scope)
{
	const struct protection *protection = &layer->protection;
	bool is_committed = protection->own_references > 0;

	if (!layer->base.height || !protection->guard)
		return false;
	if (protection->guard != scope->volume->key)
		return is_committed;
	if (scope->releases)
		return has_other_users(layer, scope);
	if (layer == scope->root)
		return false;
	return scope->removes_snapshots || (!is_committed && !protection->in_snapshot);
}

/* Returns whether the layer needs a pin, and then leaves it unanchored, so that the next update pins it. */
static bool unanchor_if_needed(struct layer *layer, const struct commit_scope *scope)
{
	if (!layer || !needs_pin(layer, scope))
		return false;
	layer->protection.in_root = layer->protection.in_snapshot = false;
	return true;
}

/* Only the layers that it commits, and those that its head guards, can be affected. */
bool gc_roots_block(const struct commit_scope *scope)
{
	bool blocked = scope->volume->node->gc_roots.unvetted;

	count_own_references(scope, 1);
	blocked |= unanchor_if_needed(scope->root, scope);
	for (size_t i = 0; i < scope->snapshot_count; i++)
		blocked |= unanchor_if_needed(scope->snapshots[i], scope);
	each_guarded(layer, scope->volume) blocked |= unanchor_if_needed(layer, scope);
	count_own_references(scope, 0);
	return blocked;
}

/* A pinned layer that others use stays pinned, or each of a thousand forks would move it to its own head. */
static void anchor(struct layer *layer, const struct commit_scope *scope, bool as_root)
{
	struct protection *protection = &layer->protection;
	struct node *node = scope->volume->node;

	if (protection->guard != scope->volume->key && (protection->guard || has_other_users(layer, scope)))
		return;
	if (protection->pinned || protection->pinning)
		loop_defer(node->loop, &node->gc_roots.unused);
	layer_set_guard(&node->layers, layer, scope->volume->key);
	protection->in_root |= as_root;
	protection->in_snapshot |= !as_root && !scope->removes_snapshots;
}

void gc_roots_committed(const struct commit_scope *scope)
{
	count_own_references(scope, 1);
	each_guarded(layer, scope->volume)
	{
		layer->protection.in_root = false;
		layer->protection.in_snapshot &= !scope->removes_snapshots;
	}
	anchor(scope->root, scope, true);
	for (size_t i = 0; i < scope->snapshot_count; i++)
		anchor(scope->snapshots[i], scope, false);
	count_own_references(scope, 0);
}

void gc_roots_guard(struct volume *volume, struct layer *layer, enum guard_place place)
{
	layer_set_guard(&volume->node->layers, layer, volume->key);
	layer->protection.in_root |= place == IN_ROOT;
	layer->protection.in_snapshot |= place == IN_SNAPSHOT;
}

void gc_roots_lose_guard(struct volume *volume)
{
	each_guarded(layer, volume) layer->protection.in_root = layer->protection.in_snapshot = false;
}

void gc_roots_forget(struct node *node)
{
	list_each(layer, &node->layers.published, struct layer, listed) {
		layer_set_guard(&node->layers, layer, 0);
		layer->protection = (struct protection){ .maybe_pinned = true };
	}
}
