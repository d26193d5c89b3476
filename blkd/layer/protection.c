/* Every published layer is on one of the two lists, and reindex moves it when its protection changes. */
#include "blkd/layer/protection.h"

#include "base/check.h"
#include "blkd/layer/layer.h"

#define each_layer_of_head(layer, all, key)                                                 \
	table_each(layer, &(all)->by_head, hash_u64(key), struct layer, protection.by_head) \
		if ((layer)->protection.head_key == (key))

static bool is_anchored(const struct protection *protection)
{
	return protection->head_key && (protection->in_root || protection->in_snapshot);
}

static bool is_rooted(const struct protection *protection)
{
	return !is_anchored(protection) || protection->is_gc_root || protection->becomes_gc_root;
}

static void reindex(struct protections *all, struct protection *protection)
{
	link_remove(&protection->link);
	list_push(is_rooted(protection) ? &all->rooted : &all->anchored, &protection->link);
}

static void set_head(struct protections *all, struct protection *protection, uint64_t head_key)
{
	if (protection->head_key == head_key)
		return;
	if (protection->head_key)
		table_remove(&all->by_head, &protection->by_head);
	if (head_key)
		table_add(&all->by_head, &protection->by_head, hash_u64(head_key));
	protection->head_key = head_key;
}

static void unanchor(struct protections *all, struct protection *protection)
{
	protection->in_root = protection->in_snapshot = false;
	reindex(all, protection);
}

void protection_add(struct protections *all, struct layer *layer, const struct layer *origin)
{
	ASSERT(layer_is_published(layer) && !link_is_listed(&layer->protection.link));
	set_head(all, &layer->protection, origin ? origin->protection.head_key : 0);
	reindex(all, &layer->protection);
}

void protection_remove(struct protections *all, struct layer *layer)
{
	struct protection *protection = &layer->protection;

	ASSERT(layer->refcount == 0 && list_is_empty(&layer->children));
	if (protection->is_gc_root || protection->becomes_gc_root || protection->may_be_gc_root)
		loop_defer(all->loop, all->on_root_unused);
	set_head(all, protection, 0);
	link_remove(&protection->link);
}

void protection_anchor(struct protections *all, struct layer *layer, uint64_t head_key, enum anchor place)
{
	ASSERT(layer_is_published(layer));
	set_head(all, &layer->protection, head_key);
	layer->protection.in_root |= place == IN_ROOT;
	layer->protection.in_snapshot |= place == IN_SNAPSHOT;
	reindex(all, &layer->protection);
}

void protection_lose_head(struct protections *all, uint64_t head_key)
{
	each_layer_of_head(layer, all, head_key)
		unanchor(all, &layer->protection);
}

/* Leaves the layer with no head, and on the list that it is on. */
static void reset(struct protections *all, struct protection *protection, bool is_gc_root)
{
	set_head(all, protection, 0);
	*protection = (struct protection){ .is_gc_root = is_gc_root, .link = protection->link };
}

void protection_lose_all(struct protections *all)
{
	list_splice(&all->rooted, &all->anchored);
	list_each(protection, &all->rooted, struct protection, link) {
		reset(all, protection, false);
		protection->may_be_gc_root = true;
	}
}

void protection_after_restart(struct protections *all)
{
	list_each(layer, &all->rooted, struct layer, protection.link) {
		layer->protection.may_be_gc_root = layer->base.height > 0;
		all->record_may_lack_roots |= layer->protection.may_be_gc_root;
	}
}

struct layer *protection_find_gc_root(const struct protections *all, const struct map_root *root,
				      uint64_t min_id)
{
	list_each(layer, &all->rooted, struct layer, protection.link) {
		if (layer->protection.is_gc_root && layer->id >= min_id && !list_is_empty(&layer->children) &&
		    root_equal(&layer->base, root))
			return layer;
	}
	return NULL;
}

void protection_begin_write(struct protections *all, struct node_record *record)
{
	list_each(layer, &all->rooted, struct layer, protection.link) {
		struct protection *protection = &layer->protection;

		protection->becomes_gc_root = !is_anchored(protection);
		if (!protection->becomes_gc_root) {
			protection->is_gc_root = false;
			reindex(all, protection);
		} else if (layer->base.height) {
			vec_push(&record->gc_roots, (struct gc_root){ .root = layer->base });
		}
	}
}

void protection_end_write(struct protections *all, bool has_landed)
{
	list_each(protection, &all->rooted, struct protection, link) {
		if (has_landed && protection->becomes_gc_root)
			reset(all, protection, true);
		protection->becomes_gc_root = false;
		if (!is_rooted(protection))
			reindex(all, protection);
	}
	all->record_may_lack_roots &= !has_landed;
}

/* With 1, counts the references that the commit has on each of its layers. With -1, takes them back. */
static void count_own_references(const struct commit_scope *scope, int each)
{
	if (scope->root)
		scope->root->protection.own_references += (unsigned)each;
	for (size_t i = 0; i < scope->snapshot_count; i++)
		scope->snapshots[i]->protection.own_references += (unsigned)each;
}

/* Whether anything will still use the layer once the commit has ended and its volume has left the node. */
static bool has_other_users(const struct layer *layer, const struct commit_scope *scope)
{
	const struct layer *child = list_first(&layer->children, struct layer, sibling);

	return layer->refcount > layer->protection.own_references || layer_forks(layer) ||
	       (child && child != *scope->active);
}

static bool needs_gc_root(const struct layer *layer, const struct commit_scope *scope)
{
	const struct protection *protection = &layer->protection;
	bool is_committed = protection->own_references > 0;

	/* An empty map needs no protection, and a layer with no head is a GC root already. */
	if (!layer->base.height || !protection->head_key)
		return false;
	/* A map that moves between heads could slip past a collector that reads them in the other order. */
	if (protection->head_key != scope->head_key)
		return is_committed;
	/* Once the head is released, another node may change it at any time. */
	if (scope->releases)
		return has_other_users(layer, scope);
	/* The head goes on naming the new data, and its snapshots unless the commit removes some. */
	if (layer == scope->root)
		return false;
	return scope->removes_snapshots || (!is_committed && !protection->in_snapshot);
}

static bool unanchor_if_needed(struct protections *all, struct layer *layer, const struct commit_scope *scope)
{
	if (!layer || !needs_gc_root(layer, scope))
		return false;
	unanchor(all, &layer->protection);
	return true;
}

/* A commit can affect only the layers that it commits, and those that belong to its head. */
bool protection_blocks_commit(struct protections *all, const struct commit_scope *scope)
{
	bool is_blocked = all->record_may_lack_roots;

	count_own_references(scope, 1);
	is_blocked |= unanchor_if_needed(all, scope->root, scope);
	for (size_t i = 0; i < scope->snapshot_count; i++)
		is_blocked |= unanchor_if_needed(all, scope->snapshots[i], scope);
	each_layer_of_head(layer, all, scope->head_key)
		is_blocked |= unanchor_if_needed(all, layer, scope);
	count_own_references(scope, -1);
	return is_blocked;
}

/* A GC root that others use stays one. Otherwise each of a thousand forks would move it to its own head. */
static void anchor_committed(struct protections *all, struct layer *layer, const struct commit_scope *scope,
			     enum anchor place)
{
	struct protection *protection = &layer->protection;

	if (protection->head_key != scope->head_key &&
	    (protection->head_key || has_other_users(layer, scope)))
		return;
	if (protection->is_gc_root || protection->becomes_gc_root)
		loop_defer(all->loop, all->on_root_unused);
	/* A commit that removes snapshots may have removed this one too. */
	if (place == IN_SNAPSHOT && scope->removes_snapshots)
		set_head(all, protection, scope->head_key);
	else
		protection_anchor(all, layer, scope->head_key, place);
}

void protection_committed(struct protections *all, const struct commit_scope *scope)
{
	count_own_references(scope, 1);
	each_layer_of_head(layer, all, scope->head_key) {
		layer->protection.in_root = false;
		layer->protection.in_snapshot &= !scope->removes_snapshots;
		reindex(all, &layer->protection);
	}
	anchor_committed(all, scope->root, scope, IN_ROOT);
	for (size_t i = 0; i < scope->snapshot_count; i++)
		anchor_committed(all, scope->snapshots[i], scope, IN_SNAPSHOT);
	count_own_references(scope, -1);
}
