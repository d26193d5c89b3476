#include "blkd/volume/volume.h"

#include <string.h>

#include "base/check.h"
#include "blkd/volume/forks.h"

enum {
	FLAG_EPHEMERAL = 1,
	FLAG_DETACHING = 2,
	FLAG_REMOVING = 4,
	FLAG_DIRTY = 8,
	FLAG_OPEN = 16,
	FLAG_RELEASING = 32,
	FLAG_HOLD = 64
};

static struct volume *volume_make(struct node *node, uint64_t key, const char *name, enum ownership ownership)
{
	struct volume *volume = NEW(struct volume);

	volume->node = node;
	volume->key = key;
	volume->ownership = ownership;
	volume->refcount = 1;
	list_push(&node->volumes, &volume->link);
	if (name)
		volume_rename(volume, name);
	return volume;
}

struct volume *volume_new(struct node *node, const char *name, enum ownership ownership)
{
	return volume_make(node, log_next_seq(node->log), name, ownership);
}

struct volume *volume_find(const struct node *node, const char *name)
{
	uint64_t hash = hash_str(name);

	table_each(volume, &node->volumes_by_name, hash, struct volume, by_name) {
		if (strcmp(volume->name, name) == 0)
			return volume;
	}
	return NULL;
}

void volume_rename(struct volume *volume, const char *name)
{
	if (*volume->name)
		table_remove(&volume->node->volumes_by_name, &volume->by_name);
	STR_SET(volume->name, name);
	table_add(&volume->node->volumes_by_name, &volume->by_name, hash_str(name));
}

void volume_decref(struct volume *volume)
{
	if (!volume || --volume->refcount)
		return;
	free(volume->trace.runs.items);
	free(volume);
}

static void snapshot_change_free(struct snapshot_change *change)
{
	struct node *node = change->volume->node;

	table_remove(&node->snapshot_changes_by_name, &change->by_name);
	link_remove(&change->link);
	layer_decref(&node->layers, change->layer);
	free(change);
}

/* The edits need no erasing, which could take much of the log: without a tip or a volume they are ignored. */
void volume_empty(struct volume *volume)
{
	struct layer *active = volume->active;

	volume->active = NULL;
	volume_save(volume);
	list_each(change, &volume->snapshot_changes, struct snapshot_change, link) {
		log_catalogue_forget(volume->node->log, change->key);
		snapshot_change_free(change);
	}
	layer_decref(&volume->node->layers, active);
}

void volume_drop(struct volume *volume)
{
	struct node *node = volume->node;

	ASSERT(!volume->gone && !volume->attachment);
	volume->gone = true;
	log_catalogue_erase(node->log, volume->key);
	volume_empty(volume);
	if (*volume->name)
		table_remove(&node->volumes_by_name, &volume->by_name);
	link_remove(&volume->link);
	fair_withdraw(&volume->queued);
	forks_leave(volume);
	timer_stop(node->loop, &volume->timer);
	volume->deadline.cancelled = true;
	waitq_wake(&volume->changed);
	volume_decref(volume);
}

void volume_save(struct volume *volume)
{
	AUTO_BUF struct buf record = { 0 };

	if (volume->ownership == OWNERSHIP_IMPORT || volume->gone)
		return;
	forks_enter(volume);
	catalogue_record_begin(&record, CATALOGUE_VOLUME);
	buf_put_str(&record, volume->name);
	buf_put_u8(&record, (uint8_t)volume->ownership);
	buf_put_varint(
		&record,
		(volume->ephemeral ? FLAG_EPHEMERAL : 0) | (volume->detaching ? FLAG_DETACHING : 0) |
			(volume->removing ? FLAG_REMOVING : 0) | (volume_is_dirty(volume) ? FLAG_DIRTY : 0) |
			(volume->commit_open ? FLAG_OPEN : 0) | (volume->releasing ? FLAG_RELEASING : 0) |
			(volume->wants_takeover_cleared ? FLAG_HOLD : 0));
	buf_put_varint(&record, volume->active ? volume->active->id : 0);
	buf_put_str(&record, volume->fenced_from);
	root_encode(&record, &volume->open_root);
	root_encode(&record, &volume->open_index);
	head_encode(&record, &volume->head);
	buf_put_varint(&record, volume->open_commit_id);
	buf_put_varint(&record, volume->uploaded_bytes);
	log_catalogue_put(volume->node->log, volume->key, &record);
}

static void restore_flags(struct volume *volume, uint64_t flags)
{
	const struct layer *active = volume->active;

	volume->ephemeral = flags & FLAG_EPHEMERAL;
	volume->detaching = flags & FLAG_DETACHING;
	volume->removing = flags & FLAG_REMOVING;
	volume->commit_open = volume->in_doubt = flags & FLAG_OPEN;
	volume->releasing = flags & FLAG_RELEASING;
	volume->wants_takeover_cleared = flags & FLAG_HOLD;
	volume->changes = flags & (FLAG_DIRTY | FLAG_OPEN) ||
			  (active && (active->changed_ns || !layer_is_published(active->parent) ||
				      !root_equal(&active->base, &volume->head.root)));
	volume->dirty_since_ns = volume->changes ? loop_now_ns(volume->node->loop) : 0;
}

struct volume *volume_restore(struct node *node, uint64_t key, struct reader *record,
			      struct restorer *restorer)
{
	char name[NAME_SIZE];
	struct volume *volume, *namesake;
	struct layer *active;
	enum ownership ownership;
	uint64_t flags, active_id;

	read_str(record, name, sizeof(name));
	ownership = read_u8(record);
	flags = read_varint(record);
	active_id = read_varint(record);
	active = restorer->layer(restorer, active_id);
	/* The tip may have a child that nothing holds: a crash came between the two notes of a cut. */
	if (record->bad || ownership >= OWNERSHIP_IMPORT ||
	    (active_id && (!active || layer_is_published(active))))
		return NULL;
	if (active && !list_is_empty(&active->children))
		COVER("a crash tore a cut");
	/* A gap took the note that dropped the older one. It is an orphan, so it is renamed before use. */
	namesake = volume_find(node, name);
	if (namesake)
		node->identity.first_seq = MAX(node->identity.first_seq, namesake->key + 1);
	volume = volume_make(node, key, name, ownership);
	read_str(record, volume->fenced_from, sizeof(volume->fenced_from));
	volume->open_root = root_decode(record);
	volume->open_index = root_decode(record);
	head_decode(record, &volume->head);
	volume->open_commit_id = record->left ? read_varint(record) : 0;
	volume->uploaded_bytes = record->left ? read_varint(record) : 0;
	if (active) {
		volume->active = layer_incref(active);
		active->frozen = false;
	}
	restore_flags(volume, flags);
	forks_enter(volume);
	return volume;
}

void volume_close_commit(struct volume *volume)
{
	volume->commit_open = volume->in_doubt = false;
	volume->open_root = volume->open_index = (struct map_root){ 0 };
	volume->open_commit_id = 0;
}

struct layer *volume_freeze(struct volume *volume)
{
	struct layer *active = volume->active, *frozen = layer_freeze(&volume->node->layers, &volume->active);

	if (frozen == active) {
		volume->frozen_blocks += frozen->stream->live_blocks + frozen->stream->live_zeroes;
		volume_save(volume);
	}
	return frozen;
}

void volume_set_active(struct volume *volume, struct layer *from)
{
	struct layers *layers = &volume->node->layers;
	struct layer *old = volume->active;

	volume->active = layer_new_active(layers, from, volume->head.attrs.settings.key_id);
	volume_save(volume);
	layer_decref(layers, old);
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
	AUTO_BUF struct buf record = { 0 };

	if (layer)
		layer_ensure_saved(&node->layers, layer);
	catalogue_record_begin(&record, CATALOGUE_SNAPSHOT_CHANGE);
	buf_put_varint(&record, volume->key);
	buf_put_varint(&record, layer ? layer->id : 0);
	snapshot_encode(&record, snapshot);
	log_catalogue_put(node->log, change->key, &record);
	return change;
}

bool snapshot_change_restore(uint64_t key, struct reader *record, struct restorer *restorer)
{
	struct volume *volume = restorer->volume(restorer, read_varint(record));
	uint64_t layer_id = read_varint(record);
	struct layer *layer = restorer->layer(restorer, layer_id);
	struct snapshot snapshot;

	snapshot_decode(record, &snapshot);
	if (record->bad || !volume || !volume->active || (layer_id && (!layer || !layer->frozen)))
		return false;
	snapshot_change_make(volume, key, &snapshot, layer ? layer_incref(layer) : NULL)->offered = true;
	volume->changes = 1;
	return true;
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
		count += change->layer ? 1 : -1;
	return (uint64_t)MAX(count, 0);
}

void snapshot_change_drop(struct snapshot_change *change)
{
	log_catalogue_erase(change->volume->node->log, change->key);
	snapshot_change_free(change);
}
