/* Making, freezing and freeing layers, and moving them onto the maps that build.c has published. */
#include "blkd/layer/layer.h"

#include "base/check.h"

enum {
	/*
	 * A delta can have millions of entries, so it is trimmed in slices that keep a turn of the loop
	 * short.
	 */
	TRIMS_PER_TURN = 1024
};

static void layer_save(struct layers *layers, struct layer *layer)
{
	catalogue_put(layers->cache->log, &(struct saved){ .kind = CATALOGUE_LAYER,
							   .key = layer->id,
							   .layer_key = layer->parent ? layer->parent->id : 0,
							   .layer = { layer->key_id, layer->base } });
	layer->is_saved = true;
}

void layer_ensure_saved(struct layers *layers, struct layer *layer)
{
	if (!layer->is_saved)
		layer_save(layers, layer);
}

void layer_show(struct layer *layer, struct viewer *viewer)
{
	struct view view;

	if (viewer->view)
		return;
	view = layer_view(layer);
	list_push(&layer->viewers, &viewer->link);
	SHARED_STORE(viewer->view, mem_dup(&view, sizeof(view)));
}

void viewer_clear(struct layers *layers, struct viewer *viewer)
{
	struct view *view = viewer->view;

	if (!view)
		return;
	SHARED_STORE(view->has_expired, true);
	SHARED_STORE(viewer->view, NULL);
	link_remove(&viewer->link);
	grace_free(&layers->cache->grace, view);
}

static void expire_views(struct layers *layers, struct layer *layer)
{
	list_each(viewer, &layer->viewers, struct viewer, link)
		viewer_clear(layers, viewer);
}

static void expire_views_unless_at(struct layers *layers, struct layer *layer, struct delta before)
{
	if (layer->delta.root != before.root || layer->delta.height != before.height)
		expire_views(layers, layer);
}

static struct layer *root_new(struct layers *layers, uint64_t id, const struct map_root *root)
{
	struct layer *layer = NEW(struct layer);

	*layer = (struct layer){ .base = *root, .id = id, .refcount = 1, .frozen = true };
	protection_add(&layers->protections, layer, NULL);
	return layer;
}

/* Queues the layer to have the entries that its base now includes taken out of its delta. */
static void want_trim(struct layers *layers, struct layer *layer)
{
	if (!layer->delta.root || link_is_listed(&layer->untrimmed))
		return;
	list_push(&layers->untrimmed, &layer->untrimmed);
	timer_start(layers->loop, &layers->trimmer, 0);
}

static struct layer *child_new(struct layers *layers, uint64_t id, struct layer *parent, uint64_t key_id)
{
	struct layer *layer = NEW(struct layer);

	*layer = (struct layer){
		.base = parent->base,
		.delta = layer_is_published(parent) ? (struct delta){ 0 } : delta_share(&parent->delta),
		.published_seq = parent->published_seq,
		.top_seq = parent->top_seq,
		.stream = log_stream_new(id),
		.id = id,
		.key_id = key_id,
		.parent = parent,
		.refcount = 1,
	};
	parent->was_shared |= !list_is_empty(&parent->children);
	list_push(&parent->children, &layer->sibling);
	list_push(&layers->unpublished, &layer->listed);
	if (link_is_listed(&parent->untrimmed))
		want_trim(layers, layer);
	return layer;
}

struct layer *layer_new_root(struct layers *layers, const struct map_root *root)
{
	return root_new(layers, log_next_seq(layers->cache->log), root);
}

struct layer *layer_new_active(struct layers *layers, struct layer *parent, uint64_t key_id)
{
	struct layer *active = child_new(layers, log_next_seq(layers->cache->log), parent, key_id);

	ASSERT(parent->frozen);
	layer_ensure_saved(layers, parent);
	layer_save(layers, active);
	return active;
}

/* An active layer with no writes equals its parent, so it can give back the delta that tidy has dropped. */
static struct layer *incref_parent(struct layers *layers, const struct layer *active)
{
	struct layer *parent = active->parent;

	if (!layer_is_published(parent) && !parent->delta.root) {
		COVER("an unchanged layer was frozen again");
		parent->delta = delta_share(&active->delta);
		want_trim(layers, parent);
	}
	return layer_incref(parent);
}

struct layer *layer_freeze(struct layers *layers, struct layer **active)
{
	struct layer *frozen = *active;

	if (!frozen->changed_ns)
		return incref_parent(layers, frozen);
	frozen->frozen = true;
	expire_views(layers, frozen);
	*active = layer_new_active(layers, frozen, frozen->key_id);
	return frozen;
}

void layer_apply(struct layers *layers, struct layer *active, struct log_entry *entry)
{
	struct delta before = active->delta;

	ASSERT(entry->stream == active->stream);
	if (!active->changed_ns)
		active->changed_ns = loop_now_ns(layers->loop);
	active->top_seq = entry->seq;
	delta_apply(&layers->deltas, &active->delta, entry);
	expire_views_unless_at(layers, active, before);
}

bool layer_forks(const struct layer *layer)
{
	return layer->children.ends.next != layer->children.ends.prev;
}

static void layer_free(struct layers *layers, struct layer *layer)
{
	ASSERT(!layer->building && list_is_empty(&layer->viewers));
	protection_remove(&layers->protections, layer);
	log_catalogue_forget(layers->cache->log, layer->id);
	delta_drop(&layers->deltas, &layer->delta);
	log_stream_decref(layer->stream);
	link_remove(&layer->sibling);
	link_remove(&layer->listed);
	link_remove(&layer->untrimmed);
	free(layer);
}

/*
 * A layer without references lives on only for its children. If it has just one, it will never be read or
 * published itself, so its delta is dropped. That frees the blocks which the child has overwritten.
 */
static void tidy(struct layers *layers, struct layer *layer)
{
	while (layer && layer->refcount == 0 && list_is_empty(&layer->children)) {
		struct layer *parent = layer->parent;

		layer_free(layers, layer);
		layer = parent;
	}
	if (layer && layer->refcount == 0 && !layer_is_published(layer) && !layer_forks(layer))
		delta_drop(&layers->deltas, &layer->delta);
}

struct layer *layer_published_base(struct layer *layer)
{
	while (layer->parent)
		layer = layer->parent;
	return layer;
}

/* A layer that has donors cannot become one, so the references form no cycle. */
void layer_add_donor(struct layer *layer, struct layer *donor)
{
	ASSERT(layer->frozen && layer->refcount && donor->frozen);
	if (layer_is_published(layer) || donor == layer || donor->sharing.donors.len ||
	    layer->sharing.donors.len == SANDBOX_PARTS_MAX)
		return;
	vec_push(&layer->sharing.donors, layer_incref(donor));
}

static void release_donors(struct layers *layers, struct layer *layer)
{
	struct layer **donors = layer->sharing.donors.items;
	size_t count = layer->sharing.donors.len;

	layer->sharing.donors = (typeof(layer->sharing.donors)){ 0 };
	for (size_t i = 0; i < count; i++)
		layer_decref(layers, donors[i]);
	free(donors);
}

void layer_decref(struct layers *layers, struct layer *layer)
{
	if (!layer)
		return;
	ASSERT(layer->refcount > 0);
	if (layer->refcount == 1)
		release_donors(layers, layer);
	layer->refcount--;
	expire_views(layers, layer);
	tidy(layers, layer);
}

uint64_t layer_unsent_bytes(const struct layer *layer, uint64_t *since_ns)
{
	uint64_t blocks = 0;

	*since_ns = 0;
	for (; layer && !layer_is_published(layer); layer = layer->parent) {
		blocks += layer->stream->live_blocks;
		if (layer->changed_ns)
			*since_ns = layer->changed_ns;
	}
	return blocks * BLOCK_BYTES;
}

/* Steps through the descendants of `top`. It does not recurse, as a chain of snapshots can be any length. */
static struct layer *next_below(const struct layer *top, struct layer *layer)
{
	struct layer *next = list_first(&layer->children, struct layer, sibling);

	for (; !next && layer != top; layer = layer->parent)
		next = list_next(&layer->parent->children, layer, struct layer, sibling);
	return next;
}

static void become_root(struct layers *layers, struct layer *layer, const struct map_root *root)
{
	struct layer *parent = layer->parent, *origin = layer_published_base(parent);

	ASSERT(layer->refcount > 0);
	link_remove(&layer->sibling);
	link_remove(&layer->listed);
	layer->parent = NULL;
	layer->base = *root;
	protection_add(&layers->protections, layer, origin);
	layer_save(layers, layer);
	tidy(layers, parent);
}

void layers_rebase(struct layers *layers, struct layer **targets, const struct map_root *roots, size_t count)
{
	for (size_t i = 0; i < count; i++)
		become_root(layers, targets[i], &roots[i]);
	for (size_t i = 0; i < count; i++) {
		for (struct layer *layer = targets[i]; layer; layer = next_below(targets[i], layer)) {
			layer->base = roots[i];
			layer->published_seq = targets[i]->top_seq;
			expire_views(layers, layer);
			want_trim(layers, layer);
		}
	}
	for (size_t i = 0; i < count; i++)
		release_donors(layers, targets[i]);
}

/* It runs from a timer, since a deferred task could run several times before guests get their turn. */
static void trimmer_fire(struct timer *timer)
{
	struct layers *layers = container_of(timer, struct layers, trimmer);
	size_t budget = TRIMS_PER_TURN;

	list_each(layer, &layers->untrimmed, struct layer, untrimmed) {
		struct delta before = layer->delta;
		bool is_trimmed =
			budget && delta_trim(&layers->deltas, &layer->delta, layer->published_seq, &budget);

		expire_views_unless_at(layers, layer, before);
		if (!is_trimmed) {
			timer_start(layers->loop, timer, 0);
			return;
		}
		link_remove(&layer->untrimmed);
		budget -= MIN(budget, 1);
	}
}

struct replay {
	struct layers *layers;
	struct layer *layer;
};

static void replay_entry(void *arg, struct log_entry *entry)
{
	struct replay *replay = arg;

	layer_apply(replay->layers, replay->layer, entry);
}

struct layer *layer_restore(struct layers *layers, const struct saved *record, struct layer *parent)
{
	struct layer *layer = parent ? child_new(layers, record->key, parent, record->layer.key_id)
				     : root_new(layers, record->key, &record->layer.root);

	if (parent)
		log_replay(layers->cache->log, layer->stream, replay_entry,
			   &(struct replay){ layers, layer });
	layer->frozen = layer->is_saved = true;
	return layer;
}

void layers_init(struct layers *layers)
{
	deltas_init(&layers->deltas, layers->loop, layers->cache->log, &layers->cache->grace);
	layers->protections.loop = layers->loop;
	layers->trimmer.fire = trimmer_fire;
}
