#include "blkd/volume/tenure.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/check.h"
#include "base/diag.h"
#include "blkd/volume/pins.h"

int tenure_fenced_error(const struct volume *volume, struct err *err)
{
	return err_set(err, -ESTALE,
		       "%s is fenced: this node has lost it, and what it held is now the local volume %s, "
		       "which you can export, fork or rm",
		       volume->fenced_from, volume->name);
}

void tenure_fence(struct volume *volume, const char *reason)
{
	char name[NAME_SIZE];

	COVER("a volume was fenced");
	pins_lose_guard(volume);
	snprintf(name, sizeof(name), "%.100s.fenced-%012" PRIx64, volume->name,
		 loop_random_u64(volume->node->loop) >> 16);
	diag_error("%s is fenced: %s; its state here is now the local volume %s", volume->name, reason, name);
	STR_SET(volume->fenced_from, volume->name);
	volume_rename(volume, name);
	volume->tenure = TENURE_FENCED;
	volume->head.snapshots = volume->open_root = volume->open_index = (struct map_root){ 0 };
	volume->head.snapshot_count = 0;
	volume->commit_open = volume->releasing = volume->doubtful = volume->detaching = volume->unreported =
		false;
	volume->wants_hold_cleared = true;
	volume_save(volume);
	waitq_wake(&volume->changed);
}

static bool is_ours(const struct volume *volume, const struct head *head)
{
	return head->state != HEAD_TOMBSTONE && head->owner_id == volume->node->id &&
	       id_equal(head->about.id, volume->head.about.id);
}

static void adopt(struct volume *volume, const struct head *head, const struct etag *etag)
{
	struct about about = volume->head.about;

	volume->head = *head;
	volume->head.about = about;
	volume->etag = *etag;
}

static int swap_patiently(struct volume *volume, struct head *head, struct etag *etag, struct err *err)
{
	struct patience *before = fiber_set_patience(NULL);
	int rc;

	/* So that the node never goes back to a state older than the store's. */
	node_sync_notes(volume->node);
	rc = head_swap(volume->node->bucket, volume->name, head, etag, err);
	fiber_set_patience(before);
	return rc;
}

/* What follows a head's write or read must be noted, even if the volume's commands have been cancelled. */
static void wait_to_note(struct volume *volume)
{
	struct patience *before = fiber_set_patience(NULL);

	node_wait_to_note(volume->node, NULL);
	fiber_set_patience(before);
}

static int lose(struct volume *volume, const struct head *head)
{
	AUTO_FREE char *reason = head->state == HEAD_TOMBSTONE ? str_dup("another node removed it")
				 : head->owner_id	       ? str_format("node %s has it now", head->owner)
							       : str_dup("another node took it over");

	tenure_fence(volume, reason);
	return TENURE_CHANGED;
}

int tenure_refresh(struct volume *volume, struct err *err)
{
	struct head head;
	struct etag etag;
	int rc = head_get(volume->node->bucket, volume->name, &head, &etag, err);

	if (rc < 0)
		return rc;
	if (!*etag.text)
		return err_set(err, -ENXIO, "the head of %s is missing from %s; is that the right store?",
			       volume->name, volume->node->config.store_url);
	wait_to_note(volume);
	/* A head that is ahead by more than an open commit means that the data directory has gone back in
	 * time. */
	if ((is_ours(volume, &head) && head.epoch == volume->head.epoch &&
	     head.serial - volume->head.serial <= volume->commit_open) ||
	    PLANTED("no fence")) {
		adopt(volume, &head, &etag);
		return 0;
	}
	if (!volume->releasing || !head_was_released(&head, volume->head.epoch))
		return lose(volume, &head);
	COVER("a release was found to have landed");
	volume->committed = volume->changes;
	volume_drop(volume);
	return TENURE_CHANGED;
}

int tenure_swap(struct volume *volume, struct head *head, struct err *err)
{
	struct etag etag = volume->etag;
	int rc = swap_patiently(volume, head, &etag, err);

	wait_to_note(volume);
	if (rc == 0) {
		adopt(volume, head, &etag);
		return 0;
	}
	volume->etag = (struct etag){ 0 };
	volume->doubtful = volume->commit_open;
	return rc == -ESTALE ? TENURE_CHANGED : rc;
}

int tenure_dispel_doubt(struct volume *volume, struct err *err)
{
	struct head head;
	struct etag etag;
	int rc = head_get(volume->node->bucket, volume->name, &head, &etag, err);

	if (rc < 0)
		return rc;
	wait_to_note(volume);
	if (head.commit_id != volume->head.commit_id) {
		volume->etag = (struct etag){ 0 };
		return TENURE_CHANGED;
	}
	volume_save(volume);
	rc = tenure_swap(volume, &head, err);
	if (rc != 0)
		return rc;
	COVER("a doubtful commit was settled");
	volume->commit_open = volume->doubtful = volume->releasing = false;
	volume->open_root = volume->open_index = (struct map_root){ 0 };
	volume_save(volume);
	waitq_wake(&volume->changed);
	return TENURE_CHANGED;
}

static int become_owner(struct volume *volume, const struct head *head, const struct etag *etag)
{
	struct layers *layers = &volume->node->layers;

	adopt(volume, head, etag);
	if (volume->tenure == TENURE_ACQUIRING) {
		struct layer *root = layer_new_root(layers, &head->root);

		root->protection = (struct protection){ .guard = volume->key, .in_root = true };
		volume->tenure = TENURE_OWNED;
		volume_set_tip(volume, root);
		layer_release(layers, root);
	} else {
		volume->tenure = TENURE_OWNED;
		volume_save(volume);
	}
	waitq_wake(&volume->changed);
	return TENURE_CHANGED;
}

static int claim_refused(struct volume *volume, const struct head *found)
{
	bool is_repeat = volume->head.about.request && found->about.request == volume->head.about.request;

	if (!volume->unreported && !volume->removing)
		return lose(volume, found);
	err_format(&volume->failure, is_repeat ? -EALREADY : -EEXIST, "the volume %s exists already",
		   volume->name);
	volume_drop(volume);
	return TENURE_CHANGED;
}

/* The first try assumes that the name is new, which saves a round trip. */
int tenure_claim(struct volume *volume, struct err *err)
{
	struct head found = { .state = HEAD_TOMBSTONE };
	struct etag etag = { 0 };

	for (;;) {
		struct head claim = { .state = HEAD_PENDING,
				      .about = volume->head.about,
				      .owner_id = volume->node->id,
				      .hot = volume->head.hot };
		int rc;

		STR_SET(claim.owner, volume->node->config.name);
		head_succeed(&claim, &found);
		rc = swap_patiently(volume, &claim, &etag, err);
		found = claim;
		if (rc == -ESTALE)
			rc = head_get(volume->node->bucket, volume->name, &found, &etag, err);
		if (rc < 0)
			return rc;
		wait_to_note(volume);
		if (is_ours(volume, &found))
			return become_owner(volume, &found, &etag);
		if (found.state != HEAD_TOMBSTONE || id_equal(found.about.id, volume->head.about.id))
			return claim_refused(volume, &found);
	}
}

/* Without an etag it comes from before a restart, and is only looked for. */
int tenure_acquire(struct volume *volume, struct err *err)
{
	struct head head = volume->head;
	struct etag etag = volume->etag;
	int rc = *etag.text ? swap_patiently(volume, &head, &etag, err) : -ESTALE;

	volume->etag = (struct etag){ 0 };
	if (rc == -ESTALE)
		rc = head_get(volume->node->bucket, volume->name, &head, &etag, err);
	if (rc < 0)
		return rc;
	wait_to_note(volume);
	if (is_ours(volume, &head) && head.epoch == volume->head.epoch) {
		volume->head.about = head.about;
		return become_owner(volume, &head, &etag);
	}
	/* Whether the write landed before another node's, nobody can tell from here. */
	err_format(&volume->failure, head.epoch < volume->head.epoch ? -EAGAIN : -ESTALE,
		   "another node changed %s", volume->name);
	volume_drop(volume);
	return TENURE_CHANGED;
}
