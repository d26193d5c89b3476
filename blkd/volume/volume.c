/* A volume's state and its invariants, its lifetime, and its catalogue record. */
#include "blkd/volume/volume.h"

#include <string.h>

#include "base/check.h"
#include "base/diag.h"
#include "blkd/volume/announce.h"
#include "blkd/volume/donors.h"
#include "blkd/volume/forks.h"
#include "blkd/volume/quota.h"
#include "blkd/volume/snapshot_change.h"

static bool needs_layer(struct volume_state state)
{
	return state.ownership != OWNERSHIP_ACQUIRING && state.life != LIFE_REMOVING &&
	       state.life != LIFE_GONE;
}

/* It runs after each move, and before the volume is saved. */
static void check_invariants(const struct volume *volume)
{
	struct volume_state state = volume->state;

	ASSERT(volume->refcount > 0 && volume->committed <= volume->changes);
	ASSERT(state.commit == COMMIT_NONE || state.ownership == OWNERSHIP_OWNED);
	ASSERT(commit_is_open(state.commit) || !volume->open_commit.id);
	ASSERT(state.ownership != OWNERSHIP_ACQUIRING || list_is_empty(&volume->snapshot_changes));
	ASSERT(volume->active || !needs_layer(state));
	ASSERT(!volume->active || !volume->active->frozen);
	ASSERT(!volume->attachment || state.life == LIFE_LIVE || state.life == LIFE_DETACHING);
	ASSERT(!volume->handover.successor.id || (!volume->attachment && volume_has_head(volume)));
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

void volume_move(struct volume *volume, enum volume_move move)
{
	struct volume_state *state = &volume->state;
	bool was_detaching = state->life == LIFE_DETACHING;
	bool is_in_table = volume_state_apply(state, move);

	ASSERT_ON_LOOP(volume->node->loop);
	if (!is_in_table)
		diag_error("bug: the volume %s got move %d with ownership %d, life %d and commit %d; see "
			   "blkd/volume/state.h",
			   volume->name, move, state->ownership, state->life, state->commit);
	ASSERT(is_in_table);
	if (!commit_is_open(state->commit))
		volume->open_commit = (struct open_commit){ 0 };
	reindex(volume);
	check_invariants(volume);
	/* While it has an attachment, it is either attached again, or attachment_close adds the event. */
	if (was_detaching && state->life != LIFE_DETACHING && !volume->attachment)
		events_add(&volume->node->events,
			   &(struct event){ EVENT_DETACHED,
					    move == MOVE_FENCE ? volume->fenced_from : volume->name });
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
	if (volume->state.life == LIFE_CREATING) {
		volume_move(volume, MOVE_REPORT);
		announce_created(volume);
	}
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

struct volume *volume_new_pending(struct node *node, const char *name, struct volume_state state,
				  const struct attributes *attrs)
{
	struct volume *volume = volume_new(node, name, state.ownership, state.life);

	volume->head = (struct head){ .state = HEAD_PENDING, .attrs = *attrs, .owner_id = node->id };
	STR_SET(volume->head.owner, node->config.name);
	return volume;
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
	ASSERT(volume_is_gone(volume) && !volume->committer.round &&
	       list_is_empty(&volume->committer.flushes));
	free(volume->trace.runs.items);
	free(volume);
}

void volume_empty(struct volume *volume)
{
	struct layer *active = volume->active;

	volume->active = NULL;
	volume_save(volume);
	snapshot_changes_forget(volume);
	layer_decref(&volume->node->layers, active);
}

void volume_drop(struct volume *volume)
{
	struct node *node = volume->node;

	if (volume->state.ownership == OWNERSHIP_UNCLAIMED)
		quota_forget(volume);
	volume_move(volume, MOVE_DROP);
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

static void set_sharing(struct layer *layer, const struct volume *volume)
{
	layer->sharing.lineage =
		sharing_lineage(volume->node, volume->import_name ? volume->import_name : volume->name,
				attributes_sharing_lineage(&volume->head.attrs));
	STR_SET(layer->sharing.volume, volume->name);
}

struct layer *volume_freeze(struct volume *volume)
{
	struct layer *active = volume->active, *frozen = layer_freeze(&volume->node->layers, &volume->active);

	if (frozen == active) {
		volume->frozen_blocks += frozen->stream->live_blocks + frozen->stream->live_zeroes;
		set_sharing(frozen, volume);
		if (volume->base)
			layer_add_donor(frozen, volume->base);
		volume_save(volume);
	}
	return frozen;
}

void volume_count_shared(struct volume *volume, struct layer *layer)
{
	volume->head.attrs.deduplicated_bytes += layer->sharing.shared_blocks * BLOCK_BYTES;
	layer->sharing.shared_blocks = 0;
}

void volume_set_active(struct volume *volume, struct layer *from)
{
	struct layers *layers = &volume->node->layers;
	struct layer *old = volume->active;

	volume->active = layer_new_active(layers, from, volume->head.attrs.settings.key_id);
	volume_save(volume);
	layer_decref(layers, old);
}

static uint64_t saved_flags(const struct volume *volume)
{
	struct volume_state state = volume->state;

	return (volume->ephemeral ? SAVED_EPHEMERAL : 0) | (volume_is_dirty(volume) ? SAVED_DIRTY : 0) |
	       (state.life == LIFE_DETACHING ? SAVED_DETACHING : 0) |
	       (state.life == LIFE_REMOVING ? SAVED_REMOVING : 0) |
	       (commit_is_open(state.commit) ? SAVED_COMMIT_OPEN : 0) |
	       (commit_releases(state.commit) ? SAVED_RELEASING : 0) |
	       (volume->wanted & WANT_TAKEOVER_CLEARED ? SAVED_HAS_TAKEOVER_ROOT : 0);
}

void volume_save(struct volume *volume)
{
	struct saved record = { .kind = CATALOGUE_VOLUME,
				.key = volume->key,
				.layer_key = volume->active ? volume->active->id : 0,
				.volume = { .ownership = (uint8_t)volume->state.ownership,
					    .flags = saved_flags(volume),
					    .open_commit = volume->open_commit,
					    .head = volume->head,
					    .uploaded_bytes = volume->uploaded_bytes,
					    .successor = volume->handover.successor } };

	if (volume->state.ownership == OWNERSHIP_IMPORT || volume_is_gone(volume))
		return;
	check_invariants(volume);
	forks_enter(volume);
	STR_SET(record.volume.name, volume->name);
	STR_SET(record.volume.fenced_from, volume->fenced_from);
	catalogue_put(volume->node->log, &record);
}

/* A restart ends LIFE_CREATING, since the command is gone, and puts any open commit in doubt. */
static struct volume_state restored_state(const struct saved_volume *saved)
{
	struct volume_state state = { saved->ownership };

	if (saved->flags & SAVED_REMOVING)
		state.life = LIFE_REMOVING;
	else if (saved->flags & SAVED_DETACHING && state.ownership != OWNERSHIP_FENCED)
		state.life = LIFE_DETACHING;
	if (saved->flags & SAVED_COMMIT_OPEN && state.ownership == OWNERSHIP_OWNED)
		state.commit = saved->flags & SAVED_RELEASING ? COMMIT_RELEASE_IN_DOUBT : COMMIT_IN_DOUBT;
	return state;
}

/* Writes do not save the volume, so its layers show whether it has changes that its record does not. */
static bool has_uncommitted_data(const struct volume *volume)
{
	const struct layer *active = volume->active;

	return active && (active->changed_ns || !layer_is_published(active->parent) ||
			  !root_equal(&active->base, &volume->head.root));
}

struct volume *volume_restore(struct node *node, const struct saved *record, struct layer *active)
{
	const struct saved_volume *saved = &record->volume;
	struct volume *volume, *namesake = volume_find(node, saved->name);
	struct volume_state state = restored_state(saved);

	if (saved->ownership >= OWNERSHIP_IMPORT ||
	    (active ? layer_is_published(active) : needs_layer(state)))
		return NULL;
	/* Freezing puts two records, and a crash between them leaves a child that nothing refers to. */
	if (active && !list_is_empty(&active->children))
		COVER("a crash tore the freezing of a layer");
	/* A gap took the record that dropped the older volume. As an orphan, it is renamed before any use. */
	if (namesake)
		node->identity.first_seq = MAX(node->identity.first_seq, namesake->key + 1);
	volume = volume_make(node, record->key, saved->name, state);
	STR_SET(volume->fenced_from, saved->fenced_from);
	volume->head = saved->head;
	volume->uploaded_bytes = saved->uploaded_bytes;
	volume->was_never_shown = state.life == LIFE_REMOVING && state.ownership == OWNERSHIP_CLAIMING;
	volume->ephemeral = saved->flags & SAVED_EPHEMERAL;
	if (volume_has_head(volume))
		volume->handover.successor = saved->successor;
	volume->wanted = saved->flags & SAVED_HAS_TAKEOVER_ROOT ? WANT_TAKEOVER_CLEARED : 0;
	if (commit_is_open(state.commit))
		volume->open_commit = saved->open_commit;
	if (active) {
		volume->active = layer_incref(active);
		active->frozen = false;
		/*
		 * Volumes come back oldest first, so a layer that forks share goes to the one that wrote it.
		 */
		for (struct layer *layer = active->parent;
		     !layer_is_published(layer) && !*layer->sharing.volume; layer = layer->parent)
			set_sharing(layer, volume);
	}
	volume->changes = saved->flags & (SAVED_DIRTY | SAVED_COMMIT_OPEN) || has_uncommitted_data(volume);
	volume->dirty_since_ns = volume->changes ? loop_now_ns(node->loop) : 0;
	forks_enter(volume);
	return volume;
}
