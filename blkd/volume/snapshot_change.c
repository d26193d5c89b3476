/*
 * A node indexes all pending changes by volume and name, so that finding one does not search a long series.
 */
#include "blkd/volume/snapshot_change.h"

#include <string.h>

static void snapshot_change_free(struct snapshot_change *change)
{
	struct node *node = change->volume->node;

	table_remove(&node->snapshot_changes_by_name, &change->by_name);
	link_remove(&change->link);
	layer_decref(&node->layers, change->layer);
	free(change);
}

static uint64_t snapshot_change_hash(const struct volume *volume, const char *name)
{
	return hash_str(name) ^ hash_u64(volume->key);
}

static struct snapshot_change *snapshot_change_make(struct volume *volume, uint64_t key,
						    const struct snapshot *snapshot, struct layer *layer)
{
	struct snapshot_change *change = NEW(struct snapshot_change);

	*change = (struct snapshot_change){
		.key = key, .volume = volume, .layer = layer, .snapshot = *snapshot
	};
	if (layer)
		layer->was_shared = true;
	list_push(&volume->snapshot_changes, &change->link);
	table_add(&volume->node->snapshot_changes_by_name, &change->by_name,
		  snapshot_change_hash(volume, snapshot->name));
	return change;
}

struct snapshot_change *snapshot_change_add(struct volume *volume, const struct snapshot *snapshot,
					    struct layer *layer)
{
	struct node *node = volume->node;
	struct snapshot_change *change =
		snapshot_change_make(volume, log_next_seq(node->log), snapshot, layer);

	if (layer)
		layer_ensure_saved(&node->layers, layer);
	catalogue_put(node->log, &(struct saved){ .kind = CATALOGUE_SNAPSHOT_CHANGE,
						  .key = change->key,
						  .layer_key = layer ? layer->id : 0,
						  .volume_key = volume->key,
						  .snapshot = *snapshot });
	return change;
}

struct snapshot_change *snapshot_change_restore(const struct saved *record, struct volume *volume,
						struct layer *layer)
{
	struct snapshot_change *change;

	if (!volume || !volume->active || volume->state.ownership == OWNERSHIP_ACQUIRING ||
	    (layer && !layer->frozen))
		return NULL;
	change = snapshot_change_make(volume, record->key, &record->snapshot,
				      layer ? layer_incref(layer) : NULL);
	change->offered = true;
	volume->changes = 1;
	return change;
}

struct snapshot_change *snapshot_change_find(const struct volume *volume, const char *name)
{
	uint64_t hash = snapshot_change_hash(volume, name);
	struct snapshot_change *latest = NULL;

	table_each(change, &volume->node->snapshot_changes_by_name, hash, struct snapshot_change, by_name) {
		if (change->volume == volume && strcmp(change->snapshot.name, name) == 0 &&
		    (!latest || change->key > latest->key))
			latest = change;
	}
	return latest;
}

uint64_t volume_snapshot_count(const struct volume *volume)
{
	int64_t count = (int64_t)volume->head.snapshot_count;

	list_each(change, &volume->snapshot_changes, struct snapshot_change, link)
		count += change->layer ? !change->is_revision : -1;
	return (uint64_t)MAX(count, 0);
}

void snapshot_change_drop(struct snapshot_change *change)
{
	log_catalogue_erase(change->volume->node->log, change->key);
	snapshot_change_free(change);
}

/* Erasing them could take much of the log, and recovery ignores the changes of a volume that has no data. */
void snapshot_changes_forget(struct volume *volume)
{
	list_each(change, &volume->snapshot_changes, struct snapshot_change, link) {
		log_catalogue_forget(volume->node->log, change->key);
		snapshot_change_free(change);
	}
}
