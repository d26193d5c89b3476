#include "blkd/volume/pins.h"

#include "base/check.h"

#define TIDY_DELAY_NS (2 * NS_PER_S)
#define SETTLE_PATIENCE_NS (5 * NS_PER_S)
enum {
	WATERMARK_LAG_MAX = 256
};

static bool is_anchored(const struct protection *protection)
{
	return protection->guard && (protection->in_root || protection->in_snapshot);
}

static int compare_pins(const void *a, const void *b)
{
	const struct block_addr *x = &((const struct pin *)a)->root.ref.addr,
				*y = &((const struct pin *)b)->root.ref.addr;

	return x->node != y->node ? compare_u64(x->node, y->node) : compare_u64(x->number, y->number);
}

static void add_pin(struct node_record *record, const struct map_root *root, bool is_index)
{
	if (root->height)
		vec_push(&record->pins, (struct pin){ .root = *root, .is_index = is_index });
}

static void compose(struct node *node, struct node_record *record)
{
	size_t kept = 0;

	list_each(layer, &node->layers.published, struct layer, listed) {
		layer->protection.pinning = !is_anchored(&layer->protection);
		layer->protection.pinned &= layer->protection.pinning;
		if (layer->protection.pinning)
			add_pin(record, &layer->base, false);
	}
	list_each(volume, &node->volumes, struct volume, link) {
		if (volume->doubtful) {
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
	node->pins.stale = false;
}

/*
 * A running collector may have read a head before a pinned root moved into it, so it has to see the pin
 * still. One that starts later will find the root in the head.
 */
static int keep_released(struct node *node, struct node_record *record, struct err *err)
{
	const struct node_record *stored = &node->pins.stored;
	size_t in_use = record->pins.len;
	struct collector collector;
	bool asked = false;

	for (size_t i = 0; i < stored->pins.len; i++) {
		struct pin pin = stored->pins.items[i];

		if (in_use && bsearch(&pin, record->pins.items, in_use, sizeof(pin), compare_pins))
			continue;
		/* A log that has failed takes no notes, so a restart would need the old roots. */
		if (!pin.released_in && log_usage(node->log).failed) {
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

static int read_own(struct node *node, struct node_record *out, struct err *err)
{
	int rc = record_get(node->bucket, node->id, out, err);

	if (rc == -ENOENT)
		return err_set(err, -ENXIO,
			       "%s has no record of this node, so it is not the store that this data "
			       "directory has used",
			       node->config.store_url);
	if (rc == 0 && out->state != RECORD_ACTIVE)
		return err_set(err, -EPERM,
			       "node %s has been retired; export what you need from it, then delete its data "
			       "directory",
			       node->config.name);
	return rc;
}

int pins_vouch(struct node *node, struct err *err)
{
	struct node_record record = { 0 };
	int rc = read_own(node, &record, err);

	free(record.pins.items);
	return rc;
}

static void confirm(struct node *node, bool written)
{
	list_each(layer, &node->layers.published, struct layer, listed) {
		if (written && layer->protection.pinning)
			layer->protection = (struct protection){ .pinned = true };
		layer->protection.pinning = false;
	}
}

static int update_once(struct node *node, struct err *err)
{
	struct pins *pins = &node->pins;
	struct node_record record = { .id = node->id };
	int rc = *pins->stored.etag.text ? 0 : read_own(node, &pins->stored, err);

	if (rc == 0) {
		STR_SET(record.name, node->config.name);
		record.etag = pins->stored.etag;
		compose(node, &record);
		/* After a power cut the node must not go back to a map that it no longer pins. */
		node_sync_notes(node);
		rc = keep_released(node, &record, err);
	}
	if (rc == 0)
		rc = record_swap(node->bucket, &record, err);
	confirm(node, rc == 0);
	if (rc < 0) {
		pins->stored.etag = (struct etag){ 0 };
		pins->stale = true;
		free(record.pins.items);
		return rc;
	}
	free(pins->stored.pins.items);
	pins->stored = record;
	pins->unvetted = false;
	return 0;
}

static void updater(void *arg)
{
	struct node *node = arg;
	struct pins *pins = &node->pins;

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

int pins_update(struct node *node, struct err *err)
{
	struct pins *pins = &node->pins;
	uint64_t failures = pins->failures, ticket = request_update(node);
	int rc = 0;

	while (rc == 0 && pins->written < ticket)
		rc = fiber_wait_patiently(&pins->changed, "the store", err);
	return rc == 0 && pins->failures != failures
		       ? err_set(err, pins->failure.code, "%s", pins->failure.text)
		       : rc;
}

void pins_settle(struct node *node, bool thorough)
{
	struct patience patience = { .deadline_ns = loop_now_ns(node->loop) + SETTLE_PATIENCE_NS }, *before;
	uint64_t lag = packs_watermark(&node->layers.packs) - node->pins.stored.watermark;

	if (!node->pins.stale && !link_is_listed(&node->pins.unused.link) &&
	    lag <= (thorough ? 0 : WATERMARK_LAG_MAX))
		return;
	before = fiber_set_patience(&patience);
	pins_update(node, NULL);
	fiber_set_patience(before);
}

static void tidy_fire(struct timer *timer)
{
	struct node *node = container_of(timer, struct node, pins.tidy);

	if (node->pins.stale)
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

int pins_register(struct node *node, struct err *err)
{
	struct node_record *record = &node->pins.stored;
	int rc;

	*record = (struct node_record){ .id = node->id, .watermark = packs_watermark(&node->layers.packs) };
	STR_SET(record->name, node->config.name);
	rc = record_swap(node->bucket, record, err);
	return rc == -ESTALE ? 0 : rc; /* an earlier start got this far */
}

static bool is_still_held(const struct node *node, const char *key)
{
	struct id id;

	if (!hold_volume(key, &id))
		return true;
	list_each(volume, &node->volumes, struct volume, link) {
		if (volume->tenure != TENURE_FENCED && id_equal(volume->head.about.id, id))
			return true;
	}
	return false;
}

int pins_clear_holds(struct node *node, struct err *err)
{
	struct store_reply holds = { 0 };
	int rc = holds_list(node->bucket, node->id, &holds, err);
	AUTO_FREE bool *needed = mem_zalloc(holds.objects.len, sizeof(bool));

	for (size_t i = 0; i < holds.objects.len; i++)
		needed[i] = is_still_held(node, holds.objects.items[i].key);
	if (rc == 0)
		rc = pins_update(node, err);
	for (size_t i = 0; i < holds.objects.len && rc == 0; i++)
		rc = needed[i] ? 0 : object_delete(node->bucket, holds.objects.items[i].key, err);
	store_reply_free(&holds);
	return rc;
}

/* Counts the holds that the commit and its volume's edits have on each layer. */
static void count_own_holds(const struct commit_scope *scope)
{
	list_each(layer, &scope->volume->node->layers.published, struct layer, listed)
		layer->protection.own_holds = 0;
	if (scope->root)
		scope->root->protection.own_holds++;
	for (size_t i = 0; i < scope->snapshot_count; i++)
		scope->snapshots[i]->protection.own_holds++;
}

static bool has_other_users(const struct layer *layer, const struct commit_scope *scope)
{
	const struct layer *child = list_first(&layer->children, struct layer, sibling);

	return layer->holds > layer->protection.own_holds || layer_forks(layer) ||
	       (child && child != scope->volume->tip);
}

static bool needs_pin(const struct layer *layer, const struct commit_scope *scope)
{
	const struct protection *protection = &layer->protection;
	bool is_committed = protection->own_holds > 0;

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

bool pins_block(const struct commit_scope *scope)
{
	struct node *node = scope->volume->node;
	bool blocked = node->pins.unvetted;

	count_own_holds(scope);
	list_each(layer, &node->layers.published, struct layer, listed) {
		if (!needs_pin(layer, scope))
			continue;
		layer->protection.in_root = layer->protection.in_snapshot = false;
		blocked = true;
	}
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
	protection->guard = scope->volume->key;
	protection->in_root |= as_root;
	protection->in_snapshot |= !as_root && !scope->removes_snapshots;
}

void pins_committed(const struct commit_scope *scope)
{
	count_own_holds(scope);
	list_each(layer, &scope->volume->node->layers.published, struct layer, listed) {
		if (layer->protection.guard != scope->volume->key)
			continue;
		layer->protection.in_root = false;
		layer->protection.in_snapshot &= !scope->removes_snapshots;
	}
	anchor(scope->root, scope, true);
	for (size_t i = 0; i < scope->snapshot_count; i++)
		anchor(scope->snapshots[i], scope, false);
}

void pins_lose_guard(struct volume *volume)
{
	list_each(layer, &volume->node->layers.published, struct layer, listed) {
		if (layer->protection.guard == volume->key)
			layer->protection.in_root = layer->protection.in_snapshot = false;
	}
}
