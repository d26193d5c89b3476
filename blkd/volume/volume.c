#include "blkd/volume/volume.h"

#include <string.h>

#include "base/check.h"
#include "base/diag.h"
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

static void check_invariants(const struct volume *volume)
{
	struct volume_state state = volume->state;

	ASSERT(volume->refcount > 0 && volume->committed <= volume->changes);
	ASSERT(state.commit == COMMIT_NONE || state.ownership == OWNERSHIP_OWNED);
	ASSERT(commit_is_open(state.commit) || !volume->open_commit.id);
	ASSERT(state.ownership != OWNERSHIP_ACQUIRING || list_is_empty(&volume->snapshot_changes));
	ASSERT(volume->active || state.ownership == OWNERSHIP_ACQUIRING || state.life == LIFE_REMOVING ||
	       state.life == LIFE_GONE);
	ASSERT(!volume->active || !volume->active->frozen);
	ASSERT(!volume->attachment || state.life == LIFE_LIVE || state.life == LIFE_DETACHING);
}

static void set_listed(struct list *list, struct link *link, bool is_listed)
{
	if (!is_listed)
		link_remove(link);
	else if (!link_is_listed(link))
		list_push(list, link);
}

/* Keeps the node's lists in step with the state, so that nobody has to search all volumes for these few. */
static void reindex(struct volume *volume)
{
	struct node *node = volume->node;

	set_listed(&node->volumes_in_doubt, &volume->in_doubt, commit_is_in_doubt(volume->state.commit));
	set_listed(&node->unconfirmed_volumes, &volume->unconfirmed,
		   volume->wanted & WANT_HEAD_CONFIRMED && !volume_is_gone(volume));
}

void volume_move(struct volume *volume, enum volume_event event)
{
	struct volume_state *state = &volume->state;
	bool is_in_table = volume_state_apply(state, event);

	if (!is_in_table)
		diag_error("bug: the volume %s got event %d with ownership %d, life %d and commit %d; see "
			   "blkd/volume/state.h",
			   volume->name, event, state->ownership, state->life, state->commit);
	ASSERT(is_in_table);
	if (!commit_is_open(state->commit))
		volume->open_commit = (struct open_commit){ 0 };
	reindex(volume);
	check_invariants(volume);
}

void volume_want(struct volume *volume, unsigned work)
{
	volume->wanted |= work;
	reindex(volume);
}

void volume_unwant(struct volume *volume, unsigned work)
{
	volume->wanted &= ~work;
	reindex(volume);
}

void volume_report(struct volume *volume)
{
	if (volume->state.life == LIFE_CREATING)
		volume_move(volume, EVENT_REPORT);
	waitq_wake(&volume->changed);
}

static struct volume *volume_make(struct node *node, uint64_t key, const char *name,
				  struct volume_state state)
{
	struct volume *volume = NEW(struct volume);

	volume->node = node;
	volume->key = key;
	volume->state = state;
	volume->refcount = 1;
	list_push(&node->volumes, &volume->link);
	reindex(volume);
	if (name)
		volume_rename(volume, name);
	return volume;
}

struct volume *volume_new(struct node *node, const char *name, enum ownership ownership, enum life life)
{
	return volume_make(node, log_next_seq(node->log), name, (struct volume_state){ ownership, life });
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

	volume_move(volume, EVENT_DROP);
	log_catalogue_erase(node->log, volume->key);
	volume_empty(volume);
	if (*volume->name)
		table_remove(&node->volumes_by_name, &volume->by_name);
	link_remove(&volume->link);
	fair_withdraw(&volume->committer.queued);
	forks_leave(volume);
	timer_stop(node->loop, &volume->committer.timer);
	volume->committer.deadline.cancelled = true;
	waitq_wake(&volume->changed);
	volume_decref(volume);
}

void volume_save(struct volume *volume)
{
	AUTO_BUF struct buf record = { 0 };

	if (volume->state.ownership == OWNERSHIP_IMPORT || volume_is_gone(volume))
		return;
	forks_enter(volume);
	catalogue_record_begin(&record, CATALOGUE_VOLUME);
	buf_put_str(&record, volume->name);
	buf_put_u8(&record, (uint8_t)volume->state.ownership);
	buf_put_varint(&record, (volume->ephemeral ? FLAG_EPHEMERAL : 0) |
					(volume->state.life == LIFE_DETACHING ? FLAG_DETACHING : 0) |
					(volume_is_removing(volume) ? FLAG_REMOVING : 0) |
					(volume_is_dirty(volume) ? FLAG_DIRTY : 0) |
					(commit_is_open(volume->state.commit) ? FLAG_OPEN : 0) |
					(commit_releases(volume->state.commit) ? FLAG_RELEASING : 0) |
					(volume->wanted & WANT_TAKEOVER_CLEARED ? FLAG_HOLD : 0));
	buf_put_varint(&record, volume->active ? volume->active->id : 0);
	buf_put_str(&record, volume->fenced_from);
	root_encode(&record, &volume->open_commit.root);
	root_encode(&record, &volume->open_commit.index);
	head_encode(&record, &volume->head);
	buf_put_varint(&record, volume->open_commit.id);
	buf_put_varint(&record, volume->uploaded_bytes);
	log_catalogue_put(volume->node->log, volume->key, &record);
}

static void restore_flags(struct volume *volume, uint64_t flags)
{
	const struct layer *active = volume->active;

	volume->ephemeral = flags & FLAG_EPHEMERAL;
	volume->wanted = flags & FLAG_HOLD ? WANT_TAKEOVER_CLEARED : 0;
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
	volume = volume_make(node, key, name,
			     (struct volume_state){ ownership,
						    flags & FLAG_REMOVING    ? LIFE_REMOVING
						    : flags & FLAG_DETACHING ? LIFE_DETACHING
									     : LIFE_LIVE,
						    !(flags & FLAG_OPEN)     ? COMMIT_NONE
						    : flags & FLAG_RELEASING ? COMMIT_RELEASE_IN_DOUBT
									     : COMMIT_IN_DOUBT });
	read_str(record, volume->fenced_from, sizeof(volume->fenced_from));
	volume->open_commit.root = root_decode(record);
	volume->open_commit.index = root_decode(record);
	head_decode(record, &volume->head);
	volume->open_commit.id = record->left ? read_varint(record) : 0;
	volume->uploaded_bytes = record->left ? read_varint(record) : 0;
	if (active) {
		volume->active = layer_incref(active);
		active->frozen = false;
	}
	restore_flags(volume, flags);
	forks_enter(volume);
	return volume;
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
