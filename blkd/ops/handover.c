/*
 * `handover`, the source's side of a live migration; docs/migration.md has the protocol. The command only
 * copies ahead and begins the offer. The committer sends that, and standby.c does the rest, so neither
 * depends on the command's survival.
 */
#include <inttypes.h>
#include <string.h>

#include "base/check.h"
#include "blkd/ops/ops.h"
#include "blkd/ops/standby.h"
#include "blkd/volume/lookup.h"
#include "blkd/volume/ownership.h"

/* How often the command looks whether the rings have stopped. It adds to the guest's pause. */
#define RINGS_POLL_NS (4 * NS_PER_MS)
/*
 * A checkpoint of this much is quick, even if each block needs pages of the map from the store. One for less
 * would only risk being in the way when the rings stop, so less waits for SMALL_CHECKPOINT_GAP_NS.
 */
#define SMALL_CHECKPOINT_BYTES (128 * KIB)
#define SMALL_CHECKPOINT_GAP_NS NS_PER_S
/* A heavy writer is slowed until the store lacks at most this much, which bounds the last checkpoint. */
#define DIRTY_LIMIT_MIN_BYTES (8 * MIB)
/* A guest that has moved runs within moments. One that does not may have been left paused. */
#define CLAIM_WAIT_NS (3 * NS_PER_S)
#define CLAIM_POLL_NS (50 * NS_PER_MS)

static int find_successor(struct node *node, const char *who, struct successor *out, bool *is_cordoned,
			  struct err *err)
{
	struct node_records records = { 0 };
	const struct node_record *found = NULL;
	int rc = node_records_read(node->bucket, &node->object_cache, &records, err);

	for (size_t i = 0; i < records.list.len && rc == 0; i++) {
		const struct node_record *record = &records.list.items[i];

		if (record->state != RECORD_ACTIVE || !node_record_is_called(record, who))
			continue;
		if (found)
			rc = err_set(err, -EINVAL,
				     "several nodes are called %s; give the id that `blkctl status` shows on "
				     "the right one",
				     who);
		found = record;
	}
	if (rc == 0 && !found)
		rc = err_set(err, -ENOENT,
			     "the store knows no active node %s; `blkctl status` shows a node's name", who);
	else if (rc == 0 && found->id == node->id)
		rc = err_set(err, -EINVAL, "%s is this node; name the one that the volume moves to", who);
	else if (rc == 0 && found->format < FORMAT_DELETED_NAMES)
		rc = err_set(err, -EPROTO,
			     "node %s runs an older blkd, which cannot take a handover; upgrade it", who);
	if (rc == 0) {
		*out = (struct successor){ found->id };
		STR_SET(out->name, found->name);
		*is_cordoned = found->profile.is_cordoned;
	}
	node_records_free(&records);
	return rc;
}

/*
 * While a checkpoint goes up, the guest may write half as much again. That limit never rises, so the
 * checkpoints shrink however fast the guest writes. In an outage there is no limit, as no end is in sight.
 */
static void tighten_limit(struct volume *volume)
{
	uint64_t *limit = &volume->handover.dirty_limit_bytes, unsent_bytes = pressure_own_bytes(volume);

	if (bucket_stats(volume->node->bucket)->failing_since_ns)
		*limit = 0;
	else
		*limit = MIN(*limit ? *limit : UINT64_MAX,
			     MAX(unsent_bytes + unsent_bytes / 2, DIRTY_LIMIT_MIN_BYTES));
}

/* Starts the next checkpoint if one is worth it. */
static void keep_copying(struct volume *volume)
{
	uint64_t now_ns = loop_now_ns(volume->node->loop);

	pace_hurry(&volume->node->layers.pace, now_ns);
	if (volume->committer.round || !volume_is_dirty(volume) ||
	    (pressure_own_bytes(volume) < SMALL_CHECKPOINT_BYTES &&
	     now_ns < volume->committer.last_commit_ns + SMALL_CHECKPOINT_GAP_NS))
		return;
	volume_want(volume, WANT_COMMIT);
	committer_review(volume);
}

/* Other commands must end first, as they could change the volume after the guest has stopped. */
static bool is_at_rest(const struct volume *volume)
{
	struct attachment *attachment = volume->attachment;

	if (volume->users > 1 || attachment_is_running(attachment) || (attachment && attachment->closing))
		return false;
	if (attachment)
		ahead_abort(&attachment->ahead);
	return !attachment || list_is_empty(&attachment->ahead.reads);
}

/* Returns with a log reservation, once the disk is at rest. */
static int copy_ahead(struct volume *volume, struct progress *progress, struct err *err)
{
	uint64_t failures;
	int rc = volume_ready(volume, err);

	if (rc < 0)
		return rc;
	/* The first commit does the work that would delay the last, such as saving the hot set. */
	*progress = (struct progress){ .phase = "copying ahead" };
	trace_close(&volume->trace);
	volume_amend(volume);
	rc = volume_wait_durable(volume, err);
	failures = volume->committer.failures;
	while (rc == 0 && (rc = volume_ready(volume, err)) == 0 && !is_at_rest(volume)) {
		tighten_limit(volume);
		keep_copying(volume);
		progress->phase = volume->handover.dirty_limit_bytes == DIRTY_LIMIT_MIN_BYTES
					  ? "waiting for the guest to stop"
					  : "copying ahead";
		fiber_sleep(RINGS_POLL_NS);
		rc = volume->committer.failures != failures
			     ? err_set(err, volume->failure.code, "%s", volume->failure.text)
			     : fiber_check_deadline("the guest to stop", err);
	}
	return rc;
}

/* Whether a VMM is connected, or may yet reconnect because the daemon has just restarted. */
static bool has_guest(const struct volume *volume)
{
	struct vhost_server_status status = attachment_status(volume->attachment);

	/* A connection stays listed for a moment after its VMM has hung up. */
	if (status.is_abandoned)
		return status.connections > 1;
	return status.connections || (volume->attachment && !status.last_left_ns &&
				      volume->upkeep.spared_until_ns > loop_now_ns(volume->node->loop));
}

/* The offer is sent once the command has stopped using the volume. */
static void begin_offer(struct volume *volume, struct successor successor)
{
	struct attachment *attachment = volume->attachment;

	successor.has_guest = has_guest(volume);
	volume_want(volume, WANT_COMMIT);
	/* With so little to upload, it is quicker to begin again than to let a checkpoint finish first. */
	if (volume->committer.round && pressure_own_bytes(volume) <= DIRTY_LIMIT_MIN_BYTES / 2)
		volume->committer.deadline.cancelled = true;
	if (!attachment) {
		volume->handover.successor = successor;
		volume_save(volume);
		return;
	}
	attachment_stand_by(attachment, &successor);
	if (successor.has_guest)
		standby_watch(volume->node, attachment);
	else
		attachment_close(attachment);
}

/* The command does not wait for another stop, since the destination may have a stale copy of the guest. */
static int taken_back(const char *name, const struct successor *successor, struct err *err)
{
	return err_set(
		err, -EBUSY,
		"%s stays here, because its guest has gone on running; end the VMM on node %s and detach the "
		"volume there, before you try again",
		name, successor->name);
}

static int wait_for_release(struct volume *volume, const struct successor *successor, struct err *err)
{
	int rc = 0;

	while (rc == 0 && volume->handover.successor.id && !volume_is_gone(volume))
		rc = volume_wait(volume, err);
	if (rc < 0)
		return err_prefix(
			err, "the offer of %s has not reached the store yet, and goes on in the background",
			volume->name);
	if (volume_is_fenced(volume))
		return ownership_fenced_error(volume, err);
	return volume->handover.successor.id ? 0 : taken_back(volume->name, successor, err);
}

static int check_is_alone(const struct volume *volume, const struct ref_name *ref, struct err *err)
{
	const struct attachment *attachment = attachment_find(volume->node->io, ref);

	if (attachment && attachment->standby)
		return err_set(err, -EBUSY, "%s is waiting for a handover here; detach it first",
			       ref->volume);
	if (volume->handover.is_copying_ahead)
		return err_set(err, -EBUSY, "a handover of %s is under way already; cancel that one first",
			       ref->volume);
	return 0;
}

static int offer(struct node *node, const struct ref_name *ref, const struct successor *successor,
		 struct progress *progress, struct err *err)
{
	struct volume *volume;
	int rc = volume_use_disk(node, ref->volume, NULL, &volume, err);

	if (rc == 0)
		rc = check_is_alone(volume, ref, err);
	if (rc < 0) {
		volume_done(volume);
		return rc;
	}
	volume->handover.is_copying_ahead = true;
	rc = copy_ahead(volume, progress, err);
	volume->handover.is_copying_ahead = false;
	volume->handover.dirty_limit_bytes = 0;
	if (rc == 0)
		begin_offer(volume, *successor);
	volume_done(volume_incref(volume));
	if (rc == 0) {
		progress->phase = "handing over";
		rc = wait_for_release(volume, successor, err);
	}
	volume_decref(volume);
	return rc;
}

static int wait_for_claim(struct node *node, const char *name, const struct successor *successor,
			  struct handover_result *out, struct err *err)
{
	uint64_t until_ns = loop_now_ns(node->loop) + CLAIM_WAIT_NS;
	struct head head;
	int rc;

	while ((rc = head_get_live(node, name, &head, NULL, err)) == 0 && head_is_offer(&head) &&
	       head.offered_by == node->id && head.owner_id == successor->id) {
		if (loop_now_ns(node->loop) >= until_ns)
			return 0;
		fiber_sleep(CLAIM_POLL_NS);
	}
	if (rc < 0)
		return err_prefix(err, "%s has been offered to node %s, but what came of that is unknown",
				  name, successor->name);
	if (head.owner_id == node->id && !head_is_offer(&head))
		return taken_back(name, successor, err);
	out->is_claimed = head.owner_id == successor->id || head.offered_by == successor->id;
	return out->is_claimed ? 0
			       : err_set(err, -ESTALE, "%s was offered to node %s, but %s has it now", name,
					 successor->name,
					 head.owner_id ? owner_text(node, head.owner, head.owner_id).text
						       : "no node");
}

/* Whether an earlier try of the command has made the offer. If that is on its way, this waits for it. */
static int was_offered(struct node *node, const char *name, const struct successor *successor, bool *out,
		       struct err *err)
{
	struct volume *volume;
	struct head head;
	int rc = volume_lookup(node, name, &volume, err);

	*out = false;
	if (rc < 0 || volume)
		return rc;
	rc = head_get_live(node, name, &head, NULL, err);
	*out = rc == 0 && head.owner_id == successor->id;
	return rc;
}

int ops_handover(struct node *node, const char *name, const char *to, struct handover_result *out,
		 struct progress *progress, struct err *err)
{
	struct successor successor;
	struct ref_name ref = { "" };
	bool is_offered, is_cordoned = false;
	int rc = find_successor(node, to, &successor, &is_cordoned, err);

	if (rc < 0)
		return rc;
	*out = (struct handover_result){ 0 };
	STR_SET(out->successor, successor.name);
	STR_SET(ref.volume, name);
	rc = was_offered(node, name, &successor, &is_offered, err);
	if (rc == 0 && !is_offered && is_cordoned)
		rc = err_set(err, -EHOSTDOWN,
			     "node %s is cordoned, and takes no new volumes; choose another node", to);
	if (rc == 0 && !is_offered)
		rc = offer(node, &ref, &successor, progress, err);
	if (rc == 0)
		rc = wait_for_claim(node, name, &successor, out, err);
	if (rc < 0 || !out->is_claimed)
		return rc;
	events_add(&node->events, &(struct event){ EVENT_HANDED_OVER, name, .other = successor.name });
	standby_close_if_claimed(node, &ref);
	return 0;
}
