/*
 * A volume is claimed or acquired first. An owned one has any doubt resolved, and is then committed or
 * removed.
 */
#include "blkd/volume/step.h"

#include "base/check.h"
#include "blkd/volume/announce.h"
#include "blkd/volume/commit.h"
#include "blkd/volume/own_record.h"

static int start_claim(struct volume *volume, struct err *err)
{
	int rc = log_reserve_unless_failed(volume->node->log, err);

	if (rc < 0 || volume_is_gone(volume))
		return rc;
	/* The volume may have been fenced during the wait. */
	if (volume->state.ownership != OWNERSHIP_UNCLAIMED)
		return STEP_AGAIN;
	volume_move(volume, MOVE_CLAIM);
	volume_save(volume);
	return STEP_AGAIN;
}

static int clear_takeover_root(struct volume *volume, struct err *err)
{
	int rc = own_record_clear_takeovers(volume->node, err);

	/* A retired node has no takeover roots, and cannot write its record. */
	if (rc == 0 || rc == -EPERM)
		rc = log_reserve_unless_failed(volume->node->log, err);
	if (rc < 0)
		return rc;
	volume_unwant(volume, WANT_TAKEOVER_CLEARED);
	volume_save(volume);
	return STEP_AGAIN;
}

/*
 * If a commit is due but there is nothing to commit or release, it only checks that the head is still ours.
 */
static int step_owned(struct volume *volume, bool due, struct err *err)
{
	bool is_check = due && !volume_is_dirty(volume) && !volume_is_unused(volume) &&
			!commit_is_in_doubt(volume->state.commit) && !volume_is_removing(volume);
	uint64_t tickets = volume->committer.tickets_issued;
	int rc = !*volume->etag.text || is_check ? ownership_refresh(volume, err) : 0;

	if (rc == 0 && is_check)
		volume->committer.tickets_checked = tickets;
	if (rc != 0 || is_check)
		return rc;
	if (commit_is_in_doubt(volume->state.commit) && !PLANTED("commit in doubt"))
		return ownership_resolve_doubt(volume, err);
	return volume_is_removing(volume) ? commit_removal(volume, err) : commit_volume(volume, err);
}

/* An unclaimed, fenced or importing volume can only upload its data, or be dropped. */
static int step_without_head(struct volume *volume, struct err *err)
{
	int rc = volume_is_removing(volume) ? 0 : commit_data(volume, err);

	if (rc == 0 && volume_is_removing(volume))
		rc = log_reserve_unless_failed(volume->node->log, err);
	if (rc == 0 && volume_is_removing(volume)) {
		announce_removed(volume);
		volume_drop(volume);
	}
	return rc;
}

int commit_step(struct volume *volume, bool due, struct err *err)
{
	unsigned wanted = volume->wanted & (WANT_COMMIT | WANT_SPACE);
	int rc;

	if (volume->state.ownership == OWNERSHIP_ACQUIRING)
		return ownership_acquire(volume, err);
	if (volume->state.ownership == OWNERSHIP_CLAIMING)
		return ownership_claim(volume, err);
	if (volume->wanted & WANT_TAKEOVER_CLEARED)
		return clear_takeover_root(volume, err);
	if (volume->state.ownership == OWNERSHIP_UNCLAIMED && due && !volume_is_removing(volume))
		return start_claim(volume, err);
	if (!due && !(wanted & WANT_SPACE) && !volume_is_removing(volume) &&
	    !commit_is_in_doubt(volume->state.commit))
		return 0;
	/* Cleared before the step, so that a request which comes while the step runs gets another. */
	volume_unwant(volume, wanted);
	if (volume->state.ownership == OWNERSHIP_OWNED)
		rc = step_owned(volume, due && !(wanted & WANT_SPACE), err);
	else
		rc = step_without_head(volume, err);
	if (rc != 0)
		volume_want(volume, wanted);
	return rc;
}
