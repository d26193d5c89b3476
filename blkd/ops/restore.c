/* Gives each catalogue record to the part that owns its kind, and then works out what protects each map. */
#include "blkd/ops/restore.h"

#include "blkd/io/attachment.h"
#include "blkd/volume/template.h"

struct restoration {
	struct recovery recovery;
	struct node *node;
	VEC(struct layer *) layers; /* each with a reference, until all that may need it is restored */
};

static void *restore(struct recovery *recovery, const struct saved *record, struct dependencies found)
{
	struct restoration *state = container_of(recovery, struct restoration, recovery);
	struct node *node = state->node;
	struct layer *layer;

	switch (record->kind) {
	case CATALOGUE_NODE:
		node_load(node, &record->node, &recovery->failure);
		return node;
	case CATALOGUE_LAYER:
		layer = layer_restore(&node->layers, record, found.layer);
		vec_push(&state->layers, layer);
		return layer;
	case CATALOGUE_VOLUME:
		return volume_restore(node, record, found.layer);
	case CATALOGUE_SNAPSHOT_CHANGE:
		return snapshot_change_restore(record, found.volume, found.layer);
	case CATALOGUE_ATTACHMENT:
		return attachment_restore(node->io, record, found.volume, found.layer);
	case CATALOGUE_TEMPLATE:
		return template_restore(node, record, found.layer);
	}
	return NULL;
}

/*
 * Only a map that an owned head certainly names is anchored. The rest become GC roots before the next commit.
 */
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
			protection_anchor(&node->layers.protections, root, volume->key, IN_ROOT);
	}
	protection_after_restart(&node->layers.protections);
}

int node_restore(struct node *node, struct buf *refused, struct err *err)
{
	struct restoration state = { .recovery = { restore, refused }, .node = node };
	int rc = catalogue_recover(node->log, &state.recovery, err);

	for (size_t i = 0; i < state.layers.len; i++)
		layer_decref(&node->layers, state.layers.items[i]);
	free(state.layers.items);
	restore_protection(node);
	return rc;
}
