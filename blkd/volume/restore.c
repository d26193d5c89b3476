/* Notes come in order of key, so a parent comes before its children, and a volume before what it has. */
#include "blkd/volume/restore.h"

#include "base/diag.h"
#include "blkd/volume/attachment.h"
#include "blkd/volume/gc_roots.h"
#include "blkd/volume/template.h"

struct keyed {
	uint64_t key;
	void *item;
};

struct restoration {
	struct restorer restorer;
	struct node *node;
	VEC(struct keyed) layers, volumes;
	VEC(uint64_t) useless;
	struct buf *refused_keys;
	bool layers_done;
	struct err failure;
};

static int compare_keyed(const void *a, const void *b)
{
	return compare_u64(((const struct keyed *)a)->key, ((const struct keyed *)b)->key);
}

static void *find_keyed(const struct keyed *items, size_t len, uint64_t key)
{
	const struct keyed *found =
		len ? bsearch(&(struct keyed){ key }, items, len, sizeof(*items), compare_keyed) : NULL;

	return found ? found->item : NULL;
}

static struct layer *find_layer(struct restorer *restorer, uint64_t id)
{
	struct restoration *state = container_of(restorer, struct restoration, restorer);

	return find_keyed(state->layers.items, state->layers.len, id);
}

static struct volume *find_volume(struct restorer *restorer, uint64_t key)
{
	struct restoration *state = container_of(restorer, struct restoration, restorer);

	return find_keyed(state->volumes.items, state->volumes.len, key);
}

static struct layer *find_parent(void *arg, uint64_t id)
{
	return find_layer(arg, id);
}

static bool restore_record(struct restoration *state, enum catalogue_kind kind, uint64_t key,
			   struct reader *record)
{
	struct keyed made = { key };

	switch (kind) {
	case CATALOGUE_NODE:
		node_load(state->node, record, &state->failure);
		return true;
	case CATALOGUE_LAYER:
		made.item = layer_restore(&state->node->layers, key, record, find_parent, &state->restorer);
		if (made.item)
			vec_push(&state->layers, made);
		return made.item;
	case CATALOGUE_VOLUME:
		made.item = volume_restore(state->node, key, record, &state->restorer);
		if (made.item)
			vec_push(&state->volumes, made);
		else
			diag_error("a volume's records are missing from the log; attach it again to get its "
				   "last checkpoint");
		return made.item;
	case CATALOGUE_SNAPSHOT_CHANGE:
		return snapshot_change_restore(key, record, &state->restorer);
	case CATALOGUE_ATTACHMENT:
		return attachment_restore(state->node, key, record, &state->restorer);
	case CATALOGUE_TEMPLATE:
		return template_restore(state->node, key, record, &state->restorer);
	}
	return false;
}

static void visit_record(void *arg, uint64_t key, struct reader record)
{
	struct restoration *state = arg;
	enum catalogue_kind kind = read_u8(&record);
	uint8_t version = read_u8(&record);

	if (version != CATALOGUE_VERSION &&
	    !(kind == CATALOGUE_NODE && version == CATALOGUE_NODE_VERSION_MAX))
		err_format(&state->failure, -EPROTO,
			   "the log has records of format version %d, which needs a newer blkd", version);
	if (state->failure.code || (kind == CATALOGUE_LAYER) == state->layers_done)
		return;
	if (restore_record(state, kind, key, &record))
		return;
	if (kind == CATALOGUE_LAYER || kind == CATALOGUE_SNAPSHOT_CHANGE)
		vec_push(&state->useless, key);
	else
		buf_put_u64(state->refused_keys, key);
}

/* Only a root that a head certainly has is known to be safe. The rest are pinned before the next commit. */
static void restore_protection(struct node *node)
{
	list_each(volume, &node->volumes, struct volume, link) {
		struct layer *root = volume->active;
		uint64_t since_ns;

		if (!root)
			continue;
		volume->frozen_blocks = layer_unsent_bytes(root->parent, &since_ns) / BLOCK_BYTES;
		while (root->parent)
			root = root->parent;
		if (volume->state.ownership == OWNERSHIP_OWNED && !commit_is_in_doubt(volume->state.commit) &&
		    !volume_is_orphan(volume) && root_equal(&root->base, &volume->head.root))
			gc_roots_guard(volume, root, IN_ROOT);
	}
	list_each(layer, &node->layers.published, struct layer, listed) {
		layer->protection.maybe_pinned = layer->base.height && !layer->protection.guard;
		node->gc_roots.unvetted |= layer->protection.maybe_pinned;
	}
}

int node_restore(struct node *node, struct buf *refused_keys, struct err *err)
{
	struct restoration state = { .restorer = { find_layer, find_volume },
				     .node = node,
				     .refused_keys = refused_keys };

	log_catalogue_each(node->log, visit_record, &state);
	state.layers_done = true;
	log_catalogue_each(node->log, visit_record, &state);
	for (size_t i = 0; i < state.useless.len; i++)
		log_catalogue_forget(node->log, state.useless.items[i]);
	for (size_t i = 0; i < state.layers.len; i++)
		layer_decref(&node->layers, state.layers.items[i].item);
	restore_protection(node);
	free(state.useless.items);
	free(state.layers.items);
	free(state.volumes.items);
	return state.failure.code ? err_set(err, state.failure.code, "%s", state.failure.text) : 0;
}

void node_erase_refused(struct node *node, const struct buf *refused_keys)
{
	struct reader keys = reader_of(refused_keys->data, refused_keys->len);

	while (keys.left) {
		log_reserve_without_deadline(node->log);
		log_catalogue_erase(node->log, read_u64(&keys));
	}
}
