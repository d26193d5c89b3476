/*
 * Every write of a head is conditional on its etag. After any write that fails, the head is read to learn
 * whether it landed, whether another node has the volume, or whether a twin has been at work.
 */
#include "blkd/volume/ownership.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/check.h"
#include "base/diag.h"
#include "base/table.h"
#include "blkd/schema/guard.h"
#include "blkd/schema/heads.h"
#include "blkd/volume/announce.h"
#include "blkd/volume/fate.h"
#include "blkd/volume/membership.h"
#include "blkd/volume/own_record.h"
#include "blkd/volume/sweep.h"
#include "blkd/volume/traits.h"

int ownership_fenced_error(const struct volume *volume, struct err *err)
{
	bool is_retired = volume->node->membership.state == MEMBERSHIP_RETIRED;

	return err_set(err, -ESTALE,
		       "%s is fenced: this node has %s, and what it held is now the local volume %s, "
		       "which you can export, fork or rm",
		       volume->fenced_from, is_retired ? "been retired" : "lost it", volume->name);
}

void ownership_fence(struct volume *volume, const char *reason)
{
	char name[NAME_SIZE];

	COVER("a volume was fenced");
	protection_lose_head(&volume->node->layers.protections, volume->key);
	snprintf(name, sizeof(name), "%.100s.fenced-%012" PRIx64, volume->name,
		 loop_random_u64(volume->node->loop) >> 16);
	diag_error("%s is fenced: %s; its state here is now the local volume %s", volume->name, reason, name);
	STR_SET(volume->fenced_from, volume->name);
	volume_rename(volume, name);
	volume->handover.successor = (struct successor){ 0 };
	events_add(&volume->node->events, &(struct event){ EVENT_FENCED, volume->fenced_from, .other = name,
							   .reason = reason, .count = volume->head.epoch });
	volume_move(volume, MOVE_FENCE);
	volume->head.snapshots = (struct map_root){ 0 };
	volume->head.snapshot_count = 0;
	volume_unwant(volume, WANT_HEAD_CONFIRMED);
	volume->committer.retry_ns = 0;
	volume_want(volume, WANT_TAKEOVER_CLEARED);
	volume_save(volume);
	waitq_wake(&volume->changed);
}

/* An offer names this node as the owner too, but the node that made it may still take it back. */
static bool is_ours(const struct volume *volume, const struct head *head)
{
	return head->state != HEAD_TOMBSTONE && head->owner_id == volume->node->id &&
	       (!head_is_offer(head) || PLANTED("offer taken for a claim")) &&
	       id_equal(head->attrs.id, volume->head.attrs.id);
}

static void adopt(struct volume *volume, const struct head *head, const struct etag *etag)
{
	struct attributes attrs = volume->head.attrs;

	volume->head = *head;
	volume->head.attrs = attrs;
	volume->etag = *etag;
}

/*
 * Adopts a head that a twin of this node may have written. A twin writes the node's record before any head,
 * so a write of the record that begins after this moment succeeds only if there is no twin.
 */
static void adopt_as_read(struct volume *volume, const struct head *head, const struct etag *etag)
{
	if (strcmp(volume->etag.text, etag->text) != 0)
		own_record_want_vouching(volume);
	adopt(volume, head, etag);
}

/* The node may lose its id during any wait, and the volume is then fenced from outside its committer. */
static bool is_overtaken(const struct volume *volume)
{
	return volume_is_gone(volume) || volume_is_orphan(volume);
}

/*
 * Writes the head. Neither a timeout nor a cancelled command ends the wait, but a refusal by the store does.
 */
static int swap_without_deadline(struct volume *volume, struct head *head, uint64_t commit_id,
				 struct etag *etag, bool *was_refused, struct err *err)
{
	struct deadline endless = { 0 }, *before = fiber_set_deadline(&endless);
	struct node *node = volume->node;
	int rc = 0;

	/*
	 * The log is synced first, so that a power cut cannot take the node back to a state older than the
	 * store's.
	 */
	log_sync(node->log, NULL);
	if (node->stopping)
		rc = membership_wait(node, err);
	if (rc == 0)
		rc = is_overtaken(volume) ? STEP_AGAIN
					  : head_swap_as(node->bucket, volume->name, head, commit_id, etag,
							 was_refused, err);
	fiber_set_deadline(before);
	return rc;
}

void ownership_abandon(struct volume *volume)
{
	log_reserve_without_deadline(volume->node->log);
	if (volume_is_gone(volume) || volume_is_fenced(volume))
		return;
	/* The new id is saved first, as this volume may be the only sign that there is a twin. */
	node_save(volume->node);
	if (volume->state.ownership == OWNERSHIP_ACQUIRING) {
		err_format(&volume->failure, -ESTALE, "%s", volume->node->membership.reason);
		volume_drop(volume);
	} else {
		ownership_fence(volume, volume->node->membership.reason);
	}
}

int ownership_wait_to_write(struct volume *volume, struct err *err)
{
	enum ownership ownership = volume->state.ownership;
	bool waits = volume->node->membership.state == MEMBERSHIP_CONFIRMING;
	int rc;

	if (volume_is_orphan(volume) && ownership != OWNERSHIP_FENCED && ownership != OWNERSHIP_IMPORT) {
		ownership_abandon(volume);
		return STEP_AGAIN;
	}
	rc = membership_wait(volume->node, err);
	return volume_is_gone(volume) || volume->state.ownership != ownership || (rc == 0 && waits)
		       ? STEP_AGAIN
		       : rc;
}

static int lose(struct volume *volume, const struct head *head)
{
	AUTO_FREE char *reason = head->state == HEAD_TOMBSTONE ? str_dup("another node removed it")
				 : head->owner_id	       ? str_format("node %s has it now", head->owner)
							       : str_dup("another node took it over");

	ownership_fence(volume, reason);
	return STEP_AGAIN;
}

/*
 * A rewritten head's commit id follows from its last one, so the log need not record it for a restart to know
 * it.
 */
static uint64_t rewrite_id(const struct head *head)
{
	return hash_u64(head->commit_id + 1);
}

static bool is_as_we_left_it(const struct volume *volume, const struct head *head)
{
	const struct head *known = &volume->head;

	if (!is_ours(volume, head) || head->epoch != known->epoch)
		return false;
	if (head->commit_id == known->commit_id || head->commit_id == rewrite_id(known))
		return true;
	return commit_is_open(volume->state.commit) && head->serial == known->serial + 1 &&
	       (!volume->open_commit.id || head->commit_id == volume->open_commit.id);
}

static int give_way_to_twin(struct node *node)
{
	COVER("a head showed a twin");
	membership_renounce(node, "its data directory is a copy, or is older or newer than the store");
	return STEP_AGAIN;
}

static int refresh(struct volume *volume, struct err *err)
{
	enum fate fate = FATE_LOST;
	struct head head;
	struct etag etag;
	int rc = head_get(volume->node->bucket, volume->name, &head, &etag, err);

	if (rc == 0 && !is_overtaken(volume) && !is_as_we_left_it(volume, &head))
		rc = fate_find(volume, &head, &fate, err);
	log_reserve_without_deadline(volume->node->log);
	if (is_overtaken(volume) || rc < 0)
		return is_overtaken(volume) ? STEP_AGAIN : rc;
	if (is_as_we_left_it(volume, &head) || PLANTED("no fence")) {
		adopt_as_read(volume, &head, &etag);
		return 0;
	}
	if (fate == FATE_MISSING)
		return err_set(err, -ENXIO, "the head of %s is missing from %s; is that the right store?",
			       volume->name, volume->node->config.store_url);
	if (fate == FATE_TWIN && !PLANTED("unnoticed copy"))
		return give_way_to_twin(volume->node);
	if (fate != FATE_RELEASED)
		return lose(volume, &head);
	COVER("a release was found to have landed");
	volume->committed = volume->changes;
	announce_late_release(volume, &head);
	volume_drop(volume);
	return STEP_AGAIN;
}

int ownership_refresh(struct volume *volume, struct err *err)
{
	int rc = ownership_wait_to_write(volume, err);

	return rc != 0 ? rc : refresh(volume, err);
}

static int swap_owned(struct volume *volume, struct head *head, uint64_t commit_id, struct err *err)
{
	struct etag etag = volume->etag;
	bool was_refused = false;
	int rc = swap_without_deadline(volume, head, commit_id, &etag, &was_refused, err);

	log_reserve_without_deadline(volume->node->log);
	if (is_overtaken(volume))
		return STEP_AGAIN;
	if (rc == 0 && head->state == HEAD_TOMBSTONE)
		sweep_later(volume->node, volume->name, head, &etag);
	if (rc == 0) {
		adopt(volume, head, &etag);
		return 0;
	}
	volume->etag = (struct etag){ 0 };
	if (was_refused && !commit_is_in_doubt(volume->state.commit) &&
	    commit_is_open(volume->state.commit)) {
		volume_move(volume, MOVE_REFUSE);
		volume_save(volume);
	} else if (commit_is_open(volume->state.commit)) {
		volume_move(volume, MOVE_DOUBT);
	}
	return rc == -ESTALE ? STEP_AGAIN : rc;
}

int ownership_commit(struct volume *volume, struct head *head, struct err *err)
{
	return swap_owned(volume, head, volume->open_commit.id, err);
}

/* The write that a rewrite shuts out could land once the head is deleted, if the store would create it. */
static int guard_against_revival(struct volume *volume, struct err *err)
{
	if (traits_allow_revival(volume->node, volume->name))
		traits_wait(volume->node, NULL);
	return traits_allow_revival(volume->node, volume->name)
		       ? guard_put(volume->node->bucket, volume->name, GUARD_WRITE, err)
		       : 0;
}

/*
 * Writes the head again unchanged, so that no earlier write can land. It is read first, because the volume's
 * attributes may have changed since it was written. That read must follow the write of the node's record: a
 * twin that had rewritten the head before then could still remove it, and its rewrite would pass for ours.
 */
static int rewrite(struct volume *volume, struct err *err)
{
	struct head head = { 0 };
	int rc = own_record_has_vouched(volume) ? 0 : own_record_write(volume->node, err);

	if (rc == 0 && !is_overtaken(volume))
		rc = guard_against_revival(volume, err);
	if (rc == 0 && !is_overtaken(volume))
		rc = head_get(volume->node->bucket, volume->name, &head, NULL, err);
	log_reserve_without_deadline(volume->node->log);
	if (is_overtaken(volume) || rc < 0)
		return is_overtaken(volume) ? STEP_AGAIN : rc;
	if (head.commit_id != volume->head.commit_id) {
		volume->etag = (struct etag){ 0 };
		return STEP_AGAIN;
	}
	volume_save(volume);
	rc = swap_owned(volume, &head, rewrite_id(&head), err);
	if (rc != 0)
		return rc;
	if (commit_is_open(volume->state.commit))
		COVER("the doubt about a commit was resolved");
	/*
	 * A twin's rewrite has the same bytes and would have been taken for ours, so the record must vouch
	 * again.
	 */
	own_record_want_vouching(volume);
	volume_move(volume, MOVE_REWRITE);
	volume_unwant(volume, WANT_HEAD_CONFIRMED);
	volume_save(volume);
	waitq_wake(&volume->changed);
	return STEP_AGAIN;
}

int ownership_resolve_doubt(struct volume *volume, struct err *err)
{
	int rc = ownership_wait_to_write(volume, err);

	return rc != 0 ? rc : rewrite(volume, err);
}

int ownership_confirm_by_reading(struct volume *volume, struct err *err)
{
	int rc = refresh(volume, err);

	if (rc == 0 && volume->node->membership.was_stopped_cleanly)
		volume_unwant(volume, WANT_HEAD_CONFIRMED);
	return rc;
}

int ownership_confirm_by_writing(struct volume *volume, struct err *err)
{
	int rc = *volume->etag.text ? 0 : refresh(volume, err);

	if (rc == 0)
		rc = rewrite(volume, err);
	/* The committer rewrites a head that is in doubt, for as long as that takes. */
	if (rc < 0 && !is_overtaken(volume))
		volume_move(volume, MOVE_DOUBT);
	return rc;
}

static int become_owner(struct volume *volume, const struct head *head, const struct etag *etag)
{
	struct layers *layers = &volume->node->layers;

	adopt(volume, head, etag);
	own_record_want_vouching(volume);
	if (volume->node->membership.was_stopped_cleanly)
		volume_unwant(volume, WANT_HEAD_CONFIRMED);
	if (volume->state.ownership == OWNERSHIP_ACQUIRING) {
		struct layer *root = layer_new_root(layers, &head->root);

		protection_anchor(&layers->protections, root, volume->key, IN_ROOT);
		volume->active = layer_new_active(layers, root, volume->head.attrs.settings.key_id);
		layer_decref(layers, root);
	}
	volume_move(volume, MOVE_OWN);
	/* The claim dates from before a crash, so a twin may have gone on to commit. */
	if (volume_is_unconfirmed(volume))
		volume_move(volume, MOVE_DOUBT);
	volume_save(volume);
	waitq_wake(&volume->changed);
	return STEP_AGAIN;
}

/*
 * Gives a head back if the node is retired. `retire` misses a claim that lands after it has listed the heads.
 */
static int give_back(struct volume *volume, const char *name, const struct head *head, struct err *err)
{
	struct deadline endless = { 0 }, *deadline = fiber_set_deadline(&endless);
	struct node *node = volume->node;
	struct head before;

	if (node->membership.state == MEMBERSHIP_RETIRED && head->owner_id == node->id)
		head_take_from(node->bucket, name, node->id, &before, err);
	fiber_set_deadline(deadline);
	return STEP_AGAIN;
}

/* If a final tombstone was in the way, `found` has no epoch and err has the sentence. */
static int claim_refused(struct volume *volume, const struct head *found, const struct err *err)
{
	bool is_repeat = volume->head.attrs.request && found->attrs.request == volume->head.attrs.request;

	if (volume->state.life != LIFE_CREATING && !volume_is_removing(volume))
		return lose(volume, found);
	if (found->epoch)
		err_format(&volume->failure, is_repeat ? -EALREADY : -EEXIST, "the volume %s exists already",
			   volume->name);
	else
		volume->failure = *err;
	if (volume_is_removing(volume))
		announce_removed(volume);
	volume_drop(volume);
	return STEP_AGAIN;
}

/*
 * The first try assumes that the name is new, which saves a round trip. If a command waits, the node's record
 * is read at the same time, so that a retired node reports no new volume.
 */
int ownership_claim(struct volume *volume, struct err *err)
{
	struct node *node = volume->node;
	struct head found = { .state = HEAD_TOMBSTONE };
	struct etag etag = { 0 };
	char name[NAME_SIZE];
	int rc = ownership_wait_to_write(volume, err);
	uint64_t read_number =
		rc == 0 && volume->state.life == LIFE_CREATING ? membership_start_read(node) : 0;

	STR_SET(name, volume->name);
	/* An earlier claim, from before a restart or a failure, may land yet. */
	if (rc == 0 && (volume->wanted & WANT_HEAD_CONFIRMED || volume->committer.failures))
		rc = guard_put(node->bucket, name, GUARD_CREATION, err);
	while (rc == 0) {
		struct head claim = { .state = HEAD_PENDING,
				      .attrs = volume->head.attrs,
				      .owner_id = node->id,
				      .hot = volume->head.hot };

		STR_SET(claim.owner, node->config.name);
		head_succeed(&claim, &found);
		rc = swap_without_deadline(volume, &claim, loop_random_u64(node->loop), &etag, NULL, err);
		found = claim;
		if (rc == -ESTALE)
			rc = head_get(node->bucket, name, &found, &etag, err);
		if (rc == 0 && read_number)
			membership_wait_for_read(node, read_number, NULL);
		log_reserve_without_deadline(volume->node->log);
		if (is_overtaken(volume))
			return give_back(volume, name, &found, err);
		if (rc == -EEXIST)
			return claim_refused(volume, &(struct head){ .state = HEAD_TOMBSTONE }, err);
		if (rc == 0 && is_ours(volume, &found) && found.state != HEAD_PENDING)
			return give_way_to_twin(node);
		if (rc == 0 && is_ours(volume, &found))
			return become_owner(volume, &found, &etag);
		if (rc == 0 &&
		    (found.state != HEAD_TOMBSTONE || id_equal(found.attrs.id, volume->head.attrs.id)))
			return claim_refused(volume, &found, err);
	}
	return rc;
}

/* A volume without an etag dates from before a restart. Its write is not repeated, only looked for. */
int ownership_acquire(struct volume *volume, struct err *err)
{
	struct head head = volume->head;
	struct etag etag = volume->etag;
	int rc = ownership_wait_to_write(volume, err);

	if (rc != 0)
		return rc;
	rc = *etag.text ? swap_without_deadline(volume, &head, loop_random_u64(volume->node->loop), &etag,
						NULL, err)
			: -ESTALE;
	volume->etag = (struct etag){ 0 };
	if (rc == -ESTALE)
		rc = head_get(volume->node->bucket, volume->name, &head, &etag, err);
	log_reserve_without_deadline(volume->node->log);
	if (is_overtaken(volume))
		return give_back(volume, volume->name, &head, err);
	if (rc < 0)
		return rc;
	if (is_ours(volume, &head) && head.epoch == volume->head.epoch) {
		volume->head.attrs = head.attrs;
		return become_owner(volume, &head, &etag);
	}
	/* Neither a later epoch nor another id shows whether our write landed before the other node's. */
	err_format(&volume->failure,
		   id_equal(head.attrs.id, volume->head.attrs.id) && head.epoch < volume->head.epoch
			   ? -EAGAIN
			   : -ESTALE,
		   "another node changed %s", volume->name);
	volume_drop(volume);
	return STEP_AGAIN;
}
