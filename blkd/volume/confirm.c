/*
 * The order of the steps is the protocol. Reading the node's record and its heads shows a twin that has got
 * ahead of this log. Writing the record stops a twin that still runs from changing it, or from starting on
 * another head. Rewriting the heads stops that twin's commits, even those on their way, and only then may the
 * watermark pass its packs.
 *
 * After a clean stop, no daemon can have been running when the directory was copied, so no head is rewritten.
 */
#include "blkd/volume/confirm.h"

#include "blkd/schema/heads.h"
#include "blkd/volume/committer.h"
#include "blkd/volume/membership.h"
#include "blkd/volume/own_record.h"
#include "blkd/volume/ownership.h"

/* A few round trips to the store, which is about what confirming a head takes. */
#define BORROWER_RETRY_NS (200 * NS_PER_MS)
enum {
	/* Half of the requests that the store gets at once. The other half is for guests' reads. */
	HEADS_AT_ONCE = 64
};

struct check {
	VEC(struct volume *) volumes;
	int (*step)(struct volume *volume, struct err *err);
};

static bool is_unconfirmed(const struct volume *volume)
{
	return volume_is_unconfirmed(volume) && !volume_is_gone(volume) && !volume_is_orphan(volume);
}

void confirm_prepare(struct node *node)
{
	list_each(volume, &node->volumes, struct volume, link) {
		const struct head *head = &volume->head;

		if (volume->state.ownership == OWNERSHIP_OWNED || volume_is_being_taken(volume))
			volume_want(volume, WANT_HEAD_CONFIRMED);
		if ((head->state == HEAD_PENDING && *head->attrs.parent) ||
		    (head->attrs.is_sandbox && !list_is_empty(&volume->snapshot_changes)))
			volume_want(volume, WANT_SOURCE_CONFIRMED);
	}
}

static const struct volume *first_unconfirmed(const struct node *node)
{
	list_each(volume, &node->unconfirmed_volumes, struct volume, unconfirmed) {
		if (is_unconfirmed(volume))
			return volume;
	}
	return NULL;
}

bool confirm_has_work(const struct node *node)
{
	return node->identity.may_own_unknown_heads || first_unconfirmed(node);
}

bool confirm_is_complete(const struct node *node)
{
	list_each(volume, &node->unconfirmed_volumes, struct volume, unconfirmed) {
		if (volume_is_being_taken(volume))
			return false;
	}
	return !confirm_has_work(node);
}

int confirm_check_borrower(struct volume *volume, struct err *err)
{
	const struct volume *lender;
	bool is_retrying;

	if (!(volume->wanted & WANT_SOURCE_CONFIRMED) || volume->state.ownership != OWNERSHIP_OWNED)
		return 0;
	lender = first_unconfirmed(volume->node);
	if (!lender) {
		volume_unwant(volume, WANT_SOURCE_CONFIRMED);
		return 0;
	}
	/*
	 * It gives up its slot and tries again, since waiting here could keep the lender from its own turn.
	 */
	volume->committer.retry_ns = loop_now_ns(volume->node->loop) + BORROWER_RETRY_NS;
	is_retrying = lender->committer.round || fair_is_waiting(&lender->committer.queued);
	return err_set(err, lender->failure.code && !is_retrying ? lender->failure.code : -ECANCELED,
		       "it may share data with %s, whose head this node has not been able to check since it "
		       "started: %s",
		       lender->name, lender->failure.text);
}

static int check_one(void *arg, size_t index, struct err *err)
{
	const struct check *check = arg;
	struct volume *volume = check->volumes.items[index];

	while (is_unconfirmed(volume) && check->step(volume, err) == STEP_AGAIN)
		continue;
	committer_review(volume);
	return 0;
}

static void check_each(struct node *node, int (*step)(struct volume *volume, struct err *err),
		       struct err *err)
{
	struct check check = { .step = step };

	list_each(volume, &node->unconfirmed_volumes, struct volume, unconfirmed) {
		if (is_unconfirmed(volume))
			vec_push(&check.volumes, volume_incref(volume));
	}
	fiber_each(check.volumes.len, HEADS_AT_ONCE, check_one, &check, err);
	for (size_t i = 0; i < check.volumes.len; i++)
		volume_decref(check.volumes.items[i]);
	free(check.volumes.items);
}

struct release {
	struct node *node;
	uint64_t id;
	struct store_reply names;
};

/* A damaged head is passed over, because no commit can land on it. */
static int release_head(void *arg, size_t index, struct err *err)
{
	const struct release *release = arg;
	struct head before;
	int rc = head_take_from(release->node->bucket, release->names.objects.items[index].key, release->id,
				&before, err);

	return rc == -EBADMSG ? 0 : MIN(rc, 0);
}

/*
 * Takes every head of this node's id from it. A commit from before a gap in the log may still land, and only
 * the old watermark protects its packs.
 */
static int release_unknown_heads(struct node *node, struct err *err)
{
	struct release release = { node, node->id };
	int rc = heads_list(node->bucket, "", &release.names, err);

	if (rc == 0)
		rc = fiber_each(release.names.objects.len, HEADS_AT_ONCE, release_head, &release, err);
	store_reply_free(&release.names);
	if (rc == 0)
		rc = log_reserve_unless_failed(node->log, err);
	if (rc < 0)
		return rc;
	node->identity.may_own_unknown_heads = false;
	node_save(node);
	log_sync(node->log, NULL);
	return 0;
}

int confirm_identity(struct node *node, struct err *err)
{
	struct node_record record = { 0 };
	int rc = confirm_has_work(node) ? membership_read(node, &record, err) : 0;

	free(record.gc_roots.items);
	if (rc < 0)
		return rc;
	check_each(node, ownership_confirm_by_reading, err);
	rc = own_record_write(node, err);
	if (rc == 0)
		check_each(node, ownership_confirm_by_writing, err);
	return rc == 0 && node->identity.may_own_unknown_heads ? release_unknown_heads(node, err) : rc;
}
