/* Nothing tells a node that another has removed a REF, so a fiber reviews every pinned REF once a minute. */
#include "blkd/ops/cache_pin_review.h"

#include <string.h>

#include "base/diag.h"
#include "blkd/ops/ops.h"
#include "blkd/volume/template.h"

/* Bounds how long a removed REF stays pinned. Each review costs two small requests for each pin. */
#define REVIEW_EVERY_NS (60 * NS_PER_S)
/* For one pin. A timeout ends the whole review, so that an outage does not cost this much for every pin. */
#define REVIEW_TIMEOUT_NS (10 * NS_PER_S)
#define TICK_NS NS_PER_S /* how often wants_review is checked */

static bool end_under(struct node *node, const char *name)
{
	templates_drop(node, name);
	return cache_pin_drop(&node->cache_pins, &node->layers, name);
}

bool cache_pins_end(struct node *node, const struct ref_name *ref)
{
	return end_under(node, ref_text(ref).text);
}

static void log_removal(const struct ref_name *ref)
{
	diag_info("%s was removed, so it is no longer pinned in the cache", ref_text(ref).text);
}

void cache_pins_end_removed(struct node *node, const struct ref_name *ref)
{
	AUTO_FREE char *snapshots = str_format("%s@", ref->volume);
	bool ended = cache_pins_end(node, ref);

	if (!*ref->snapshot)
		ended |= end_under(node, snapshots);
	if (ended)
		log_removal(ref);
}

/*
 * A REF also counts as removed if its name has been reused, which shows in a new id. That test does not apply
 * to sandbox snapshots, because the latest of a series changes its id.
 */
static bool is_removed(struct node *node, const struct ref_name *ref)
{
	const struct id *pinned_id;
	struct item item;
	struct err err;
	int rc = ops_info(node, ref, &item, &err);

	if (rc < 0 || item.kind == KIND_SANDBOX || item.kind == KIND_PART)
		return rc == -ENOENT;
	pinned_id = template_source_id(node, ref_text(ref).text);
	return pinned_id && !id_equal(*pinned_id, item.id);
}

static int review_pin(struct node *node, const struct ref_name *ref)
{
	struct deadline deadline = { .at_ns = loop_now_ns(node->loop) + REVIEW_TIMEOUT_NS };
	uint64_t pins_made = node->cache_pins.pins_made;
	struct err err;
	bool removed;
	int rc;

	fiber_set_deadline(&deadline);
	rc = templates_refresh(node, ref->volume, &err);
	removed = rc == 0 && is_removed(node, ref);
	fiber_set_deadline(NULL);
	/* A pin that was made during the wait may belong to a new REF with this name. */
	if (removed && pins_made == node->cache_pins.pins_made && cache_pins_end(node, ref))
		log_removal(ref);
	return rc;
}

static void review_pins(struct node *node)
{
	struct cache_pin_refs refs = cache_pins_refs(&node->cache_pins, node->cache.meta);
	int rc = 0;

	for (size_t i = 0; i < refs.list.len && rc != -ETIMEDOUT && !node->stopping; i++)
		rc = review_pin(node, &refs.list.items[i]);
	node->cache_pins.wants_review |= rc == -ETIMEDOUT;
	free(refs.list.items);
}

static void review_for_ever(void *arg)
{
	struct node *node = arg;
	uint64_t due_ns = loop_now_ns(node->loop) + REVIEW_EVERY_NS;

	for (; !node->stopping; fiber_sleep(TICK_NS)) {
		if (!node->cache_pins.wants_review && loop_now_ns(node->loop) < due_ns)
			continue;
		node->cache_pins.wants_review = false;
		templates_prune(node);
		review_pins(node);
		if (!node->stopping)
			cache_pins_catch_up(&node->cache_pins, &node->layers);
		due_ns = loop_now_ns(node->loop) + REVIEW_EVERY_NS;
	}
}

void cache_pins_start(struct node *node)
{
	fiber_start(node->loop, review_for_ever, node);
}
