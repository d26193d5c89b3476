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

static struct volume *volume_make(struct node *node, uint64_t key, const char *name, enum tenure tenure)
{
	struct volume *volume = NEW(struct volume);

	volume->node = node;
	volume->key = key;
	volume->tenure = tenure;
	volume->refs = 1;
	list_push(&node->volumes, &volume->link);
	if (name)
		volume_rename(volume, name);
	return volume;
}

struct volume *volume_new(struct node *node, const char *name, enum tenure tenure)
{
	return volume_make(node, log_next_seq(node->log), name, tenure);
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

void volume_unref(struct volume *volume)
{
	if (!volume || --volume->refs)
		return;
	free(volume->trace.runs.items);
	free(volume);
}

static void edit_free(struct edit *edit)
{
	struct node *node = edit->volume->node;

	table_remove(&node->edits_by_name, &edit->by_name);
	link_remove(&edit->link);
	layer_release(&node->layers, edit->layer);
	free(edit);
}

/* The edits need no erasing, which could take much of the log: without a tip or a volume they are ignored. */
void volume_empty(struct volume *volume)
{
	struct layer *tip = volume->tip;

	volume->tip = NULL;
	volume_save(volume);
	list_each(edit, &volume->edits, struct edit, link) {
		log_catalogue_forget(volume->node->log, edit->key);
		edit_free(edit);
	}
	layer_release(&volume->node->layers, tip);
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
	volume->patience.cancelled = true;
	waitq_wake(&volume->changed);
	volume_unref(volume);
}

void volume_save(struct volume *volume)
{
	AUTO_BUF struct buf record = { 0 };

	if (volume->tenure == TENURE_IMPORT || volume->gone)
		return;
	forks_enter(volume);
	catalogue_record_begin(&record, CATALOGUE_VOLUME);
	buf_put_str(&record, volume->name);
	buf_put_u8(&record, (uint8_t)volume->tenure);
	buf_put_varint(
		&record,
		(volume->ephemeral ? FLAG_EPHEMERAL : 0) | (volume->detaching ? FLAG_DETACHING : 0) |
			(volume->removing ? FLAG_REMOVING : 0) | (volume_is_dirty(volume) ? FLAG_DIRTY : 0) |
			(volume->commit_open ? FLAG_OPEN : 0) | (volume->releasing ? FLAG_RELEASING : 0) |
			(volume->wants_hold_cleared ? FLAG_HOLD : 0));
	buf_put_varint(&record, volume->tip ? volume->tip->id : 0);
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
	const struct layer *tip = volume->tip;

	volume->ephemeral = flags & FLAG_EPHEMERAL;
	volume->detaching = flags & FLAG_DETACHING;
	volume->removing = flags & FLAG_REMOVING;
	volume->commit_open = volume->doubtful = flags & FLAG_OPEN;
	volume->releasing = flags & FLAG_RELEASING;
	volume->wants_hold_cleared = flags & FLAG_HOLD;
	volume->changes = flags & (FLAG_DIRTY | FLAG_OPEN) ||
			  (tip && (tip->changed_ns || !layer_is_published(tip->parent) ||
				   !root_equal(&tip->base, &volume->head.root)));
	volume->dirty_since_ns = volume->changes ? loop_now_ns(volume->node->loop) : 0;
}

struct volume *volume_restore(struct node *node, uint64_t key, struct reader *record,
			      struct restorer *restorer)
{
	char name[NAME_SIZE];
	struct volume *volume, *namesake;
	struct layer *tip;
	enum tenure tenure;
	uint64_t flags, tip_id;

	read_str(record, name, sizeof(name));
	tenure = read_u8(record);
	flags = read_varint(record);
	tip_id = read_varint(record);
	tip = restorer->layer(restorer, tip_id);
	/* The tip may have a child that nothing holds: a crash came between the two notes of a cut. */
	if (record->bad || tenure >= TENURE_IMPORT || (tip_id && (!tip || layer_is_published(tip))))
		return NULL;
	if (tip && !list_is_empty(&tip->children))
		COVER("a crash tore a cut");
	/* A gap took the note that dropped the older one. It is an orphan, so it is renamed before use. */
	namesake = volume_find(node, name);
	if (namesake)
		node->identity.first_seq = MAX(node->identity.first_seq, namesake->key + 1);
	volume = volume_make(node, key, name, tenure);
	read_str(record, volume->fenced_from, sizeof(volume->fenced_from));
	volume->open_root = root_decode(record);
	volume->open_index = root_decode(record);
	head_decode(record, &volume->head);
	volume->open_commit_id = record->left ? read_varint(record) : 0;
	volume->uploaded_bytes = record->left ? read_varint(record) : 0;
	if (tip) {
		volume->tip = layer_hold(tip);
		tip->frozen = false;
	}
	restore_flags(volume, flags);
	forks_enter(volume);
	return volume;
}

void volume_close_commit(struct volume *volume)
{
	volume->commit_open = volume->doubtful = false;
	volume->open_root = volume->open_index = (struct map_root){ 0 };
	volume->open_commit_id = 0;
}

struct layer *volume_cut(struct volume *volume)
{
	struct layer *tip = volume->tip, *cut = layer_cut(&volume->node->layers, &volume->tip);

	if (cut == tip) {
		volume->frozen_blocks += cut->stream->live_blocks + cut->stream->live_zeroes;
		volume_save(volume);
	}
	return cut;
}

void volume_set_tip(struct volume *volume, struct layer *from)
{
	struct layers *layers = &volume->node->layers;
	struct layer *old = volume->tip;

	volume->tip = layer_new_tip(layers, from, volume->head.about.settings.key_id);
	volume_save(volume);
	layer_release(layers, old);
}

static uint64_t edit_hash(const struct volume *volume, const char *name)
{
	return hash_str(name) ^ hash_u64(volume->key);
}

static struct edit *edit_make(struct volume *volume, uint64_t key, const struct snapshot *snapshot,
			      struct layer *layer)
{
	struct edit *edit = NEW(struct edit);

	*edit = (struct edit){ .key = key, .volume = volume, .layer = layer, .snapshot = *snapshot };
	if (layer)
		layer->was_shared = true;
	list_push(&volume->edits, &edit->link);
	table_add(&volume->node->edits_by_name, &edit->by_name, edit_hash(volume, snapshot->name));
	return edit;
}

struct edit *edit_add(struct volume *volume, const struct snapshot *snapshot, struct layer *layer)
{
	struct node *node = volume->node;
	struct edit *edit = edit_make(volume, log_next_seq(node->log), snapshot, layer);
	AUTO_BUF struct buf record = { 0 };

	if (layer)
		layer_ensure_saved(&node->layers, layer);
	catalogue_record_begin(&record, CATALOGUE_SNAPSHOT_CHANGE);
	buf_put_varint(&record, volume->key);
	buf_put_varint(&record, layer ? layer->id : 0);
	snapshot_encode(&record, snapshot);
	log_catalogue_put(node->log, edit->key, &record);
	return edit;
}

bool edit_restore(uint64_t key, struct reader *record, struct restorer *restorer)
{
	struct volume *volume = restorer->volume(restorer, read_varint(record));
	uint64_t layer_id = read_varint(record);
	struct layer *layer = restorer->layer(restorer, layer_id);
	struct snapshot snapshot;

	snapshot_decode(record, &snapshot);
	if (record->bad || !volume || !volume->tip || (layer_id && (!layer || !layer->frozen)))
		return false;
	edit_make(volume, key, &snapshot, layer ? layer_hold(layer) : NULL)->offered = true;
	volume->changes = 1;
	return true;
}

struct edit *edit_find(const struct volume *volume, const char *name)
{
	uint64_t hash = edit_hash(volume, name);
	struct edit *latest = NULL;

	table_each(edit, &volume->node->edits_by_name, hash, struct edit, by_name) {
		if (edit->volume == volume && strcmp(edit->snapshot.name, name) == 0 &&
		    (!latest || edit->key > latest->key))
			latest = edit;
	}
	return latest;
}

uint64_t volume_snapshot_count(const struct volume *volume)
{
	int64_t count = (int64_t)volume->head.snapshot_count;

	list_each(edit, &volume->edits, struct edit, link)
		count += edit->layer ? 1 : -1;
	return (uint64_t)MAX(count, 0);
}

void edit_drop(struct edit *edit)
{
	log_catalogue_erase(edit->volume->node->log, edit->key);
	edit_free(edit);
}
