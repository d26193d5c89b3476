/* A node has few templates, one for each cache pin, so they are kept in a list. */
#include "blkd/volume/template.h"
#include "blkd/schema/heads.h"

#include <string.h>

#include "base/check.h"

/* Placement gives a node two seconds for its whole answer, and a read of the node's record comes first. */
#define HEAD_TIMEOUT_NS (700 * NS_PER_MS)
/* After a failed read, the store is not asked until the bucket has had the time to notice the outage too. */
#define SILENT_NS (3 * NS_PER_S)

struct template
{
	struct link link;
	uint64_t key;
	struct layer *layer;
	struct saved_template saved;
	bool is_saved;		  /* the log has its present head */
	uint64_t silent_until_ns; /* until then, the store is not asked for the head */
};

static void save(struct node *node, struct template *template)
{
	layer_ensure_saved(&node->layers, template->layer);
	catalogue_put(node->log, &(struct saved){ .kind = CATALOGUE_TEMPLATE,
						  .key = template->key,
						  .layer_key = template->layer->id,
						  .template = template->saved });
	template->is_saved = true;
}

struct template *template_restore(struct node *node, const struct saved *record, struct layer *layer)
{
	struct template *template;

	if (!layer || !layer_is_published(layer))
		return NULL;
	template = NEW(struct template);
	*template = (struct template){
		.key = record->key, .layer = layer_incref(layer), .saved = record->template, .is_saved = true
	};
	list_push(&node->templates, &template->link);
	return template;
}

/* The record is erased, not just forgotten: it must not come back after the collector has deleted its map. */
static void drop(struct node *node, struct template *template)
{
	log_catalogue_erase(node->log, template->key);
	layer_decref(&node->layers, template->layer);
	link_remove(&template->link);
	free(template);
}

static struct template *find(const struct node *node, const char *pin_name)
{
	list_each(template, &node->templates, struct template, link) {
		if (strcmp(template->saved.pin_name, pin_name) == 0)
			return template;
	}
	return NULL;
}

int template_put(struct node *node, const char *pin_name, const char *volume, const struct source *source,
		 struct err *err)
{
	int rc = log_reserve(node->log, err);
	struct template *template, *earlier = find(node, pin_name);

	if (rc < 0)
		return rc;
	ASSERT(layer_is_published(source->layer));
	template = NEW(struct template);
	*template = (struct template){ .key = log_next_seq(node->log),
				       .saved.source_id = source->id,
				       .layer = layer_incref(source->layer),
				       .saved.head.state = HEAD_TOMBSTONE };
	STR_SET(template->saved.pin_name, pin_name);
	STR_SET(template->saved.volume, volume);
	if (earlier)
		drop(node, earlier);
	list_push(&node->templates, &template->link);
	save(node, template);
	rc = templates_refresh(node, volume, err);
	return rc < 0 ? rc : log_sync(node->log, err);
}

static void drop_each(struct node *node, bool (*is_hit)(struct node *, const struct template *, const void *),
		      const void *arg)
{
	bool lacks_room = true;

	while (lacks_room) {
		lacks_room = false;
		list_each(template, &node->templates, struct template, link) {
			if (!is_hit(node, template, arg))
				continue;
			if (log_try_reserve(node->log) || log_usage(node->log).failed)
				drop(node, template);
			else
				lacks_room = true;
		}
		if (lacks_room)
			log_reserve_without_deadline(node->log);
	}
}

static bool is_under(struct node *node, const struct template *template, const void *name)
{
	(void)node;
	return cache_pin_name_is_under(template->saved.pin_name, name);
}

void templates_drop(struct node *node, const char *name)
{
	drop_each(node, is_under, name);
}

static bool is_useless(struct node *node, const struct template *template, const void *arg)
{
	(void)arg;
	return layer_is_orphan(node, template->layer) ||
	       !cache_pin_exists(&node->cache_pins, template->saved.pin_name);
}

void templates_prune(struct node *node)
{
	cache_pins_load(&node->cache_pins, node->cache.meta);
	drop_each(node, is_useless, NULL);
}

const struct id *template_source_id(const struct node *node, const char *pin_name)
{
	const struct template *template = find(node, pin_name);

	return template ? &template->saved.source_id : NULL;
}

void templates_see_head(struct node *node, const char *volume, const struct head *head)
{
	static const struct head unknown = { .state = HEAD_TOMBSTONE };

	list_each(template, &node->templates, struct template, link) {
		const struct head *seen = head ? head : &unknown;

		if (strcmp(template->saved.volume, volume) != 0)
			continue;
		if (seen->commit_id != template->saved.head.commit_id ||
		    seen->state != template->saved.head.state) {
			/* The REF may be gone, and then its cache pin should end. */
			if (head && template->saved.head.state == HEAD_LIVE &&
			    (head->state != HEAD_LIVE ||
			     !root_equal(&head->snapshots, &template->saved.head.snapshots)))
				node->cache_pins.wants_review = true;
			template->saved.head = *seen;
			template->is_saved = false;
		}
		if (!template->is_saved && log_try_reserve(node->log))
			save(node, template);
	}
}

static struct template *find_of_volume(const struct node *node, const char *volume)
{
	list_each(template, &node->templates, struct template, link) {
		if (strcmp(template->saved.volume, volume) == 0)
			return template;
	}
	return NULL;
}

bool template_exists(const struct node *node, const char *volume)
{
	return find_of_volume(node, volume) != NULL;
}

int templates_refresh(struct node *node, const char *volume, struct err *err)
{
	struct head head;
	int rc;

	if (!find_of_volume(node, volume) || volume_find(node, volume))
		return 0;
	rc = head_get(node->bucket, volume, &head, NULL, err);
	if (rc == 0 && !volume_find(node, volume))
		templates_see_head(node, volume, &head);
	return rc;
}

enum template_head template_get_head(struct node *node, const char *volume, struct head *out)
{
	struct deadline brief = { .at_ns = loop_now_ns(node->loop) + HEAD_TIMEOUT_NS }, *before;
	struct template *template = find_of_volume(node, volume);
	bool asks, is_fresh;
	struct err err;

	if (!template)
		return TEMPLATE_HEAD_NONE;
	asks = !bucket_stats(node->bucket)->failing_since_ns &&
	       template->silent_until_ns <= loop_now_ns(node->loop);
	before = fiber_set_deadline(&brief);
	is_fresh = asks && templates_refresh(node, volume, &err) == 0;
	fiber_set_deadline(before);
	template = find_of_volume(node, volume);
	if (!template || template->saved.head.state != HEAD_LIVE || volume_find(node, volume))
		return TEMPLATE_HEAD_NONE;
	*out = template->saved.head;
	if (is_fresh)
		return TEMPLATE_HEAD_FRESH;
	if (asks)
		template->silent_until_ns = loop_now_ns(node->loop) + SILENT_NS;
	/*
	 * The review of cache pins goes on asking, so that the head is fresh again as soon as the store is
	 * back.
	 */
	node->cache_pins.wants_review = true;
	return TEMPLATE_HEAD_REMEMBERED;
}

struct layer *template_find_layer(const struct node *node, const char *volume, const struct map_root *root)
{
	list_each(template, &node->templates, struct template, link) {
		if (strcmp(template->saved.volume, volume) == 0 && root_equal(&template->layer->base, root) &&
		    !layer_is_orphan(node, template->layer))
			return template->layer;
	}
	return NULL;
}
