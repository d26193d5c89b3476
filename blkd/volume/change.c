/* None of these asks the store. A change that the store never saw is simply undone. */
#include "blkd/volume/change.h"

#include "blkd/volume/announce.h"

void volume_first_change(struct volume *volume)
{
	volume->dirty_since_ns = loop_now_ns(volume->node->loop);
	committer_review(volume);
}

void volume_amend(struct volume *volume)
{
	volume_changed(volume);
	volume_save(volume);
	committer_review(volume);
}

struct volume *volume_new_empty(struct node *node, const char *name, struct volume_state state,
				const struct attributes *attrs)
{
	struct volume *volume = volume_new_pending(node, name, state, attrs);
	struct layer *empty = layer_new_root(&node->layers, &(struct map_root){ 0 });

	volume->ephemeral = state.ownership == OWNERSHIP_UNCLAIMED;
	volume_changed(volume);
	volume_set_active(volume, empty);
	layer_decref(&node->layers, empty);
	return volume;
}

void volume_remove_snapshot(struct volume *volume, const struct snapshot *snapshot)
{
	struct snapshot_change *change = snapshot_change_find(volume, snapshot->name);

	if (change && !change->layer)
		return;
	if (change && (!change->offered || volume_is_fenced(volume))) {
		snapshot_change_drop(change);
		/* If an earlier change to this name is left, its commit adds the event. */
		if (!snapshot_change_find(volume, snapshot->name))
			announce_snapshot(volume, snapshot->name, EVENT_REMOVED);
	} else {
		snapshot_change_add(volume, snapshot, NULL);
	}
	volume_amend(volume);
}

void volume_start_removal(struct volume *volume)
{
	if (volume_is_gone(volume))
		return;
	volume->was_never_shown |= volume->state.life == LIFE_CREATING;
	if ((volume->state.ownership == OWNERSHIP_UNCLAIMED || !volume_has_head(volume)) &&
	    !volume->committer.round && !(volume->wanted & WANT_TAKEOVER_CLEARED)) {
		announce_removed(volume);
		volume_drop(volume);
		return;
	}
	volume_move(volume, MOVE_REMOVE);
	volume->committer.deadline.cancelled = true;
	volume->committer.retry_ns = 0;
	volume_empty(volume);
	committer_review(volume);
}
