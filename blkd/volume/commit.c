/*
 * A commit freezes the volume, publishes the frozen layer and the new snapshots, and updates the snapshot
 * index. It then makes GC roots of what the head is about to stop protecting, saves the volume with the
 * commit open, and swaps the head. Guests and commands carry on meanwhile. What they do after the freeze is
 * left for the next commit.
 */
#include "blkd/volume/commit.h"

#include "base/check.h"
#include "blkd/layer/build.h"
#include "blkd/volume/announce.h"
#include "blkd/volume/confirm.h"
#include "blkd/volume/hot_set.h"
#include "blkd/volume/own_record.h"
#include "blkd/volume/ownership.h"
#include "blkd/volume/snapshot_change.h"
#include "blkd/volume/template.h"

enum {
	/* There may be any number of changes to erase, and a log reservation covers only half a segment. */
	CHANGES_PER_RESERVATION = 32
};

/* A commit that is being prepared. */
struct draft {
	struct volume *volume;
	struct commit_scope scope;
	uint64_t changes, frozen_blocks;
	uint64_t last_change_key;
	struct head head;
	VEC(struct snapshot) records; /* copies, since the volume may be emptied meanwhile */
	VEC(struct layer *) layers;   /* for each record, with a reference; NULL for a removal */
	VEC(struct layer *) added;
	VEC(size_t) taken; /* the records of new snapshots, which get the volume's hot set */
	struct pack_lease lease;
	struct hot_update hot_update;
};

static struct commit_scope scope_of(struct volume *volume)
{
	return (struct commit_scope){ .head_key = volume->key, .active = &volume->active };
}

static int draft_begin(struct draft *draft, struct volume *volume, struct err *err)
{
	int rc = ownership_wait_to_write(volume, err);

	if (rc == 0)
		rc = own_record_reserve_counters(volume->node, err);
	if (rc == 0)
		rc = log_reserve_unless_failed(volume->node->log, err);
	if (rc == 0)
		rc = confirm_check_borrower(volume, err);
	pack_lease_take(&volume->node->layers.packs, &draft->lease);
	draft->volume = volume;
	draft->scope = scope_of(volume);
	if (rc != 0 || !volume->active)
		return rc != 0 ? rc : STEP_AGAIN;
	draft->scope.root = volume_freeze(volume);
	draft->changes = volume->changes;
	draft->frozen_blocks = volume->frozen_blocks;
	draft->head = volume->head;
	draft->head.committed_unix_ns = loop_wall_ns(volume->node->loop);
	list_each(change, &volume->snapshot_changes, struct snapshot_change, link) {
		change->offered = true;
		draft->last_change_key = change->key;
		draft->scope.removes_snapshots |= !change->layer;
		if (change->gets_hot_set)
			vec_push(&draft->taken, draft->records.len);
		vec_push(&draft->records, change->snapshot);
		vec_push(&draft->layers, change->layer ? layer_incref(change->layer) : NULL);
		/* Twice, since the commit ends both the draft's reference and the change's. */
		for (int count = 0; change->layer && count < 2; count++)
			vec_push(&draft->added, change->layer);
	}
	draft->scope.snapshots = draft->added.items;
	draft->scope.snapshot_count = draft->added.len;
	return 0;
}

static void draft_end(struct draft *draft)
{
	struct layers *layers = &draft->volume->node->layers;

	for (size_t i = 0; i < draft->layers.len; i++)
		layer_decref(layers, draft->layers.items[i]);
	layer_decref(layers, draft->scope.root);
	pack_lease_end(&draft->lease);
	free(draft->records.items);
	free(draft->layers.items);
	free(draft->added.items);
	free(draft->taken.items);
}

static int publish_snapshots(struct draft *draft, bool of_memory, struct err *err)
{
	int rc = 0;

	for (size_t i = 0; i < draft->added.len && rc == 0; i++) {
		struct layer *layer = draft->added.items[i];

		if (layer->sharing.is_memory && !of_memory)
			continue;
		rc = layer_publish(&draft->volume->node->layers, layer, err);
		volume_count_shared(draft->volume, layer);
	}
	return rc;
}

static int draft_publish(struct draft *draft, struct err *err)
{
	struct volume *volume = draft->volume;
	int rc = (volume->state.ownership == OWNERSHIP_IMPORT ? layer_publish_early : layer_publish)(
		&volume->node->layers, draft->scope.root, err);

	if (rc == 0) {
		uint64_t blocks = MIN(draft->frozen_blocks, volume->frozen_blocks);

		volume->frozen_blocks -= blocks;
		volume->uploaded_bytes +=
			volume->state.ownership == OWNERSHIP_OWNED ? blocks * BLOCK_BYTES : 0;
	}
	volume_count_shared(volume, draft->scope.root);
	/* A sandbox's disks go first, so that its memory can share their newest blocks. */
	if (rc == 0)
		rc = publish_snapshots(draft, false, err);
	if (rc == 0)
		rc = publish_snapshots(draft, true, err);
	draft->head.attrs.deduplicated_bytes = volume->head.attrs.deduplicated_bytes;
	return rc;
}

static int draft_hot_set(struct draft *draft, struct err *err)
{
	int rc = hot_set_prepare(&draft->hot_update, draft->volume, draft->scope.root, draft->added.len, err);

	draft->head.hot = draft->hot_update.after;
	for (size_t i = 0; i < draft->taken.len; i++)
		draft->records.items[draft->taken.items[i]].hot = draft->hot_update.after;
	return rc;
}

static int draft_index(struct draft *draft, struct err *err)
{
	struct layers *layers = &draft->volume->node->layers;
	struct map_writer writer = { .pages = layers->pages,
				     .packer = packer_of(&layers->packs, draft->head.attrs.settings.key_id) };
	AUTO_FREE struct index_change *index_changes = mem_zalloc(draft->records.len, sizeof(*index_changes));

	if (draft->records.len == 0)
		return 0;
	for (size_t i = 0; i < draft->records.len; i++) {
		index_changes[i] = (struct index_change){ &draft->records.items[i], !draft->layers.items[i] };
		if (draft->layers.items[i])
			draft->records.items[i].root = draft->layers.items[i]->base;
	}
	return map_writer_finish(&writer,
				 index_update(&writer, &draft->head.snapshots, &draft->head.snapshot_count,
					      index_changes, draft->records.len, err),
				 err);
}

/*
 * Updates the node's record until nothing stands in the commit's way, and decides whether the commit releases
 * the volume. It returns with a log reservation, and the caller must send the commit before it waits again.
 */
static int prepare_to_send(struct volume *volume, struct commit_scope *scope, uint64_t changes,
			   struct err *err)
{
	struct node *node = volume->node;
	int rc = 0;

	while (rc == 0 && (rc = log_reserve_unless_failed(node->log, err)) == 0) {
		if ((volume_is_removing(volume) && scope->root) || volume_is_orphan(volume))
			return STEP_AGAIN;
		/* A paused guest waits for the offer, so a head that cannot be the offer is not worth its
		 * time. */
		if (volume->handover.successor.id && volume->changes != changes && scope->root)
			return STEP_AGAIN;
		scope->releases = !scope->root || (volume_is_unused(volume) && volume->changes == changes);
		/*
		 * A tombstone needs no vouching, as it names nothing that the collector could have deleted.
		 */
		if (!protection_blocks_commit(&node->layers.protections, scope) &&
		    (!scope->root || own_record_has_vouched(volume)))
			return 0;
		rc = own_record_update(node, err);
	}
	return volume_is_orphan(volume) ? STEP_AGAIN : rc;
}

static int send(struct volume *volume, const struct commit_scope *scope, struct head *head, struct err *err)
{
	struct node *node = volume->node;
	uint64_t tickets = volume->committer.tickets_issued;
	int rc;

	volume_move(volume, scope->releases ? MOVE_SEND_RELEASE : MOVE_SEND);
	ASSERT(!volume_is_unconfirmed(volume) && !volume_is_orphan(volume));
	volume->open_commit =
		(struct open_commit){ head->root, head->snapshots, loop_random_u64(node->loop) | 1 };
	volume_save(volume);
	rc = ownership_commit(volume, head, err);
	if (rc != 0)
		return rc;
	node->committers.commits++;
	node->committers.last_commit_ns = volume->committer.last_commit_ns = loop_now_ns(node->loop);
	volume->committer.tickets_checked = tickets;
	volume->uploaded_bytes = 0;
	volume_move(volume, MOVE_LAND);
	return 0;
}

static void drop_committed_changes(struct volume *volume, uint64_t last_key)
{
	struct snapshot_change *change;

	for (size_t count = 1;
	     (change = list_first(&volume->snapshot_changes, struct snapshot_change, link)) &&
	     change->key <= last_key;
	     count++) {
		snapshot_change_drop(change);
		if (count % CHANGES_PER_RESERVATION == 0)
			log_reserve_without_deadline(volume->node->log);
	}
}

static int draft_commit(struct draft *draft, struct err *err)
{
	struct volume *volume = draft->volume;
	struct head *head = &draft->head;
	int rc = prepare_to_send(volume, &draft->scope, draft->changes, err);

	if (rc != 0)
		return rc;
	ASSERT(layer_is_published(draft->scope.root));
	head->state = HEAD_LIVE;
	head->root = draft->scope.root->base;
	head->attached = volume->attachment != NULL;
	head->offered_by = 0;
	if (draft->scope.releases)
		head_release(head, &volume->handover.successor);
	if (PLANTED("early event"))
		announce_commit(volume, draft->last_change_key);
	rc = send(volume, &draft->scope, head, err);
	if (rc != 0)
		return rc;
	ASSERT(volume->committed <= draft->changes &&
	       root_equal(&volume->head.root, &draft->scope.root->base));
	volume->committed = draft->changes;
	announce_commit(volume, draft->last_change_key);
	hot_set_committed(&draft->hot_update, volume, draft->records.items, draft->records.len);
	if (draft->scope.releases) {
		/* Dropping the volume would lose any change that the commit lacks. */
		ASSERT(!volume->attachment && (!volume_is_dirty(volume) || volume_is_removing(volume)));
		templates_see_head(volume->node, volume->name, head);
		volume_drop(volume);
		return 0;
	}
	volume->dirty_since_ns = !volume_is_dirty(volume) ? 0
				 : volume->active && volume->active->changed_ns
					 ? volume->active->changed_ns
					 : volume->committer.last_commit_ns;
	protection_committed(&volume->node->layers.protections, &draft->scope);
	volume_save(volume);
	drop_committed_changes(volume, draft->last_change_key);
	return 0;
}

int commit_volume(struct volume *volume, struct err *err)
{
	AUTO_FREE struct draft *draft = NEW(struct draft);
	int rc = draft_begin(draft, volume, err);

	if (rc == 0)
		rc = draft_publish(draft, err);
	if (rc == 0)
		rc = draft_hot_set(draft, err);
	if (rc == 0)
		rc = draft_index(draft, err);
	if (rc == 0)
		rc = draft_commit(draft, err);
	draft_end(draft);
	return rc;
}

int commit_data(struct volume *volume, struct err *err)
{
	AUTO_FREE struct draft *draft = NEW(struct draft);
	int rc = draft_begin(draft, volume, err);

	if (rc == 0)
		rc = draft_publish(draft, err);
	draft_end(draft);
	return rc;
}

int commit_removal(struct volume *volume, struct err *err)
{
	struct commit_scope scope = scope_of(volume);
	struct head head = volume->head;
	int rc = ownership_wait_to_write(volume, err);

	/*
	 * A twin may have forked the volume. Reading the record shows a twin too, and works in a full store.
	 */
	if (rc == 0)
		rc = own_record_check_by_reading(volume, err);
	if (rc == 0 || volume_is_orphan(volume))
		rc = prepare_to_send(volume, &scope, 0, err);
	if (rc != 0)
		return rc;
	head_make_tombstone(&head);
	rc = send(volume, &scope, &head, err);
	if (rc != 0)
		return rc;
	announce_removed(volume);
	volume_drop(volume);
	return 0;
}
