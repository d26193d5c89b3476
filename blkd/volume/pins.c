#include "blkd/volume/pins.h"

#include <string.h>

#include "base/check.h"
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

static int compare_pins(const void *a, const void *b)
{
	const struct block_addr *x = &((const struct pin *)a)->root.ptr.addr,
				*y = &((const struct pin *)b)->root.ptr.addr;

	return x->node != y->node ? compare_u64(x->node, y->node) : compare_u64(x->number, y->number);
}

static void add_pin(struct node_record *record, const struct map_root *root, bool is_index)
{
	if (root->height)
		vec_push(&record->pins, (struct pin){ .root = *root, .is_index = is_index });
}

static void compose(const struct node *node, struct node_record *record)
{
	size_t kept = 0;

	list_each(layer, &node->layers.published, struct layer, listed) {
		if (!is_anchored(&layer->protection))
			add_pin(record, &layer->base, false);
	}
	list_each(volume, &node->volumes, struct volume, link) {
		if (volume->in_doubt) {
			add_pin(record, &volume->open_root, false);
			add_pin(record, &volume->open_index, true);
		}
	}
	vec_sort(&record->pins, compare_pins);
	for (size_t i = 0; i < record->pins.len; i++) {
		if (kept == 0 || compare_pins(&record->pins.items[kept - 1], &record->pins.items[i]))
			record->pins.items[kept++] = record->pins.items[i];
	}
	record->pins.len = kept;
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
	const struct node_record *stored = &node->pins.stored;
	size_t in_use = record->pins.len;
	struct collector collector;
	bool asked = false;

	for (size_t i = 0; i < stored->pins.len; i++) {
		struct pin pin = stored->pins.items[i];

		if (in_use && bsearch(&pin, record->pins.items, in_use, sizeof(pin), compare_pins))
			continue;
		if (!pin.released_in && keeps_all) {
			vec_push(&record->pins, pin);
			continue;
		}
		if (!asked && collector_get(node->bucket, &collector, err) < 0)
			return err->code;
		asked = true;
		if (!collector.running || (pin.released_in && pin.released_in != collector.run))
			continue;
		COVER("a pin was released while a collector ran");
		pin.released_in = collector.run;
		vec_push(&record->pins, pin);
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
	packs->next_counter = MAX(MAX(packs->next_counter, node->pins.stored.counter_limit), FIRST_COUNTER);
	if (PLANTED("reused pack address"))
		packs->next_counter = FIRST_COUNTER;
	if (packs->next_counter <= LAST_FIRST_COUNTER)
		return 0;
	packs->next_counter = node->counter_limit = 0;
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
	int rc = record->id == node->id ? record_swap(node->bucket, record, err) : 0;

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
	struct node_record record = node->pins.stored;
	int rc;

	COVER("a record's write of unknown outcome was shut out");
	STR_SET(record.name, node->config.name);
	record.stamp = node->identity.next_stamp;
	node_sync_catalogue(node);
	rc = swap_own(node, &record, err);
	if (rc == 0)
		node->pins.stored = record;
	return rc;
}

static int write_record(struct node *node, struct node_record *record, struct err *err)
{
	struct pins *pins = &node->pins;
	struct packs *packs = &node->layers.packs;
	bool may_have_twin = confirm_has_work(node);
	uint64_t number = ++pins->begun;
	int rc;

	*record = (struct node_record){ .id = node->id, .etag = pins->stored.etag };
	STR_SET(record->name, node->config.name);
	compose(node, record);
	begin_pinning(node);
	pins->stale = may_have_twin;
	if (may_have_twin)
		record->watermark = pins->stored.watermark;
	record->counter_limit = node->counter_limit = counters_run_low(node, COUNTERS_RESERVED / 2)
							      ? packs->next_counter + COUNTERS_RESERVED
							      : packs->counter_limit;
	record->stamp = node->identity.next_stamp = loop_random_u64(node->loop) | 1;
	node_save(node);
	/* After a power cut the node must know the stamp, and not go back to a map that it no longer pins. */
	node_sync_catalogue(node);
	/* A log that has failed takes no notes, so a restart would need the old stamp and the old roots. */
	if (log_usage(node->log).failed) {
		record->stamp = pins->stored.stamp;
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
	pins->landed = number;
	pins->bytes_up = bucket_stats(node->bucket)->bytes_up;
	return 0;
}

static int update_once(struct node *node, struct err *err)
{
	struct pins *pins = &node->pins;
	struct node_record record = { 0 };
	uint64_t id = node->id;
	bool was_registered = node->identity.is_registered;
	int rc = membership_check(node, err);

	if (rc == 0 && !*pins->stored.etag.text && (rc = membership_read(node, &pins->stored, err)) == 0)
		note_stamp_landed(node, &pins->stored);
	if (rc == 0 && node->identity.next_stamp)
		rc = shut_out_earlier_write(node, err);
	if (rc == 0)
		rc = node_wait_to_note(node, err);
	if (rc == 0)
		rc = node->id == id ? skip_used_counters(node, err) : -ESTALE;
	if (rc == 0)
		rc = write_record(node, &record, err);
	if (rc < 0) {
		pins->stored.etag = (struct etag){ 0 };
		pins->stale = true;
		free(record.pins.items);
		return rc;
	}
	free(pins->stored.pins.items);
	pins->stored = record;
	pins->unvetted = false;
	/* From now on the data directory keeps to this store. */
	if (!was_registered && node_wait_to_note(node, NULL) == 0) {
		node_save(node);
		node_sync_catalogue(node);
	}
	return 0;
}

static void updater(void *arg)
{
	struct node *node = arg;
	struct pins *pins = &node->pins;
	struct deadline deadline = { 0 }; /* with no deadline; it only lets the store's refusals through */

	fiber_set_deadline(&deadline);
	while (pins->written < pins->wanted) {
		uint64_t wanted = pins->wanted;
		struct err err;
		int rc = update_once(node, &err);

		if (rc == -ESTALE)
			continue;
		if (rc < 0) {
			pins->failure = err;
			pins->failures++;
		}
		membership_note_result(node, rc, &err);
		pins->written = wanted;
		waitq_wake(&pins->changed);
	}
	pins->updating = false;
}

static uint64_t request_update(struct node *node)
{
	timer_stop(node->loop, &node->pins.tidy);
	if (!node->pins.updating)
		fiber_start(node->loop, updater, node);
	node->pins.updating = true;
	return ++node->pins.wanted;
}

int pins_write(struct node *node, struct err *err)
{
	struct pins *pins = &node->pins;
	uint64_t failures = pins->failures, ticket = request_update(node);
	int rc = 0;

	while (rc == 0 && pins->written < ticket)
		rc = node_wait_for_store(node, &pins->changed, err);
	return rc == 0 && pins->failures != failures
		       ? err_set(err, pins->failure.code, "%s", pins->failure.text)
		       : rc;
}

int pins_update(struct node *node, struct err *err)
{
	int rc = membership_wait(node, err);

	return rc < 0 ? rc : pins_write(node, err);
}

int pins_reserve_counters(struct node *node, struct err *err)
{
	return counters_run_low(node, COUNTERS_RESERVED / 4) ? pins_update(node, err) : 0;
}

void pins_want_vouching(struct volume *volume)
{
	volume->vouching_write = volume->node->pins.begun + 1;
}

bool pins_have_vouched(const struct volume *volume)
{
	return volume->node->pins.landed >= volume->vouching_write;
}

int pins_check_by_reading(struct volume *volume, struct err *err)
{
	struct node *node = volume->node;
	uint64_t begun = UINT64_MAX;
	int rc = 0;

	/* A read that a write overtakes checks nothing. */
	while (rc == 0 && !pins_have_vouched(volume) && begun != node->pins.begun) {
		struct node_record record = { 0 };

		begun = node->pins.begun;
		rc = membership_read(node, &record, err);
		free(record.pins.items);
	}
	return rc;
}

void pins_settle(struct node *node, bool thorough)
{
	struct deadline deadline = { .at_ns = loop_now_ns(node->loop) + SETTLE_TIMEOUT_NS }, *before;
	uint64_t lag = packs_watermark(&node->layers.packs) - node->pins.stored.watermark;
	bool has_sent_much =
		bucket_stats(node->bucket)->bytes_up - node->pins.bytes_up >= WATERMARK_LAG_BYTES_MAX;

	if (!node->pins.stale && !link_is_listed(&node->pins.unused.link) &&
	    lag <= (thorough || has_sent_much ? 0 : WATERMARK_LAG_MAX))
		return;
	before = fiber_set_deadline(&deadline);
	pins_update(node, NULL);
	fiber_set_deadline(before);
}

static void tidy_fire(struct timer *timer)
{
	struct node *node = container_of(timer, struct node, pins.tidy);

	if (node->pins.stale && node->membership.state == MEMBERSHIP_MEMBER && !node->stopping)
		request_update(node);
}

static void unused_run(struct task *task)
{
	struct node *node = container_of(task, struct node, pins.unused);

	node->pins.stale = true;
	if (!timer_is_running(&node->pins.tidy))
		timer_start(node->loop, &node->pins.tidy, TIDY_DELAY_NS);
}

void pins_init(struct node *node)
{
	node->pins.unused.run = unused_run;
	node->pins.tidy.fire = tidy_fire;
	node->layers.on_pin_unused = &node->pins.unused;
}

static int compare_ids(const void *a, const void *b)
{
	return memcmp(a, b, sizeof(struct id));
}

/* A hold is needed until the node has noticed that it has lost the volume. */
static void find_needed_holds(const struct node *node, const struct store_reply *holds, bool *needed)
{
	VEC(struct id) held = { 0 };
	struct id id;

	list_each(volume, &node->volumes, struct volume, link) {
		if (volume->ownership != OWNERSHIP_FENCED)
			vec_push(&held, volume->head.attrs.id);
	}
	vec_sort(&held, compare_ids);
	for (size_t i = 0; i < holds->objects.len; i++)
		needed[i] = !hold_volume(holds->objects.items[i].key, &id) ||
			    (held.len && bsearch(&id, held.items, held.len, sizeof(id), compare_ids));
	free(held.items);
}

int pins_clear_holds(struct node *node, struct err *err)
{
	struct store_reply holds = { 0 };
	uint64_t id = node->id;
	int rc = holds_list(node->bucket, id, &holds, err);
	AUTO_FREE bool *needed = mem_zalloc(holds.objects.len, sizeof(bool));

	if (holds.objects.len)
		find_needed_holds(node, &holds, needed);
	if (rc == 0)
		rc = pins_update(node, err);
	/* If the node has lost that id meanwhile, the holds are its twin's. */
	for (size_t i = 0; i < holds.objects.len && rc == 0 && node->id == id; i++)
		rc = needed[i] ? 0 : object_delete(node->bucket, holds.objects.items[i].key, err);
	store_reply_free(&holds);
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
bool pins_block(const struct commit_scope *scope)
{
	bool blocked = scope->volume->node->pins.unvetted;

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
		loop_defer(node->loop, &node->pins.unused);
	layer_set_guard(&node->layers, layer, scope->volume->key);
	protection->in_root |= as_root;
	protection->in_snapshot |= !as_root && !scope->removes_snapshots;
}

void pins_committed(const struct commit_scope *scope)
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

void pins_guard(struct volume *volume, struct layer *layer, enum guard_place place)
{
	layer_set_guard(&volume->node->layers, layer, volume->key);
	layer->protection.in_root |= place == IN_ROOT;
	layer->protection.in_snapshot |= place == IN_SNAPSHOT;
}

void pins_lose_guard(struct volume *volume)
{
	each_guarded(layer, volume) layer->protection.in_root = layer->protection.in_snapshot = false;
}

void pins_forget(struct node *node)
{
	list_each(layer, &node->layers.published, struct layer, listed) {
		layer_set_guard(&node->layers, layer, 0);
		layer->protection = (struct protection){ .maybe_pinned = true };
	}
}
