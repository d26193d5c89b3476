/*
 * Everything becomes an orphan at once, by a change of first_seq. A fiber then fences the volumes one by one.
 */
#include "blkd/volume/orphans.h"

#include "base/diag.h"
#include "blkd/schema/heads.h"
#include "blkd/volume/ownership.h"

enum {
	/* Each fence saves a record and logs a line, so thousands would make one long turn of the loop. */
	FENCES_PER_TURN = 64,
	/* A quarter of the requests that the store gets at once, as this is not urgent. */
	HEADS_AT_ONCE = 32
};

struct orphan {
	struct volume *volume;
	char name[NAME_SIZE]; /* of a head that the volume may own, or empty */
};

struct setting_aside {
	struct node *node;
	uint64_t retired_id; /* if the node is retired; else 0 */
	VEC(struct orphan) orphans;
};

/* `retire` has taken the heads that it saw, but a claim may have landed after it listed them. */
static int give_head_back(void *arg, size_t index, struct err *err)
{
	const struct setting_aside *job = arg;
	const char *name = job->orphans.items[index].name;
	struct head before;

	if (*name && head_take_from(job->node->bucket, name, job->retired_id, &before, err) < 0)
		diag_warn("cannot release %s: %s; run `blkctl retire` again", name, err->text);
	return 0;
}

static void set_aside(void *arg)
{
	struct setting_aside *job = arg;
	struct node *node = job->node;
	struct deadline deadline = { 0 };
	struct err err;

	log_reserve_without_deadline(node->log);
	node_save(node);
	node->membership.before_fencing(node);
	for (size_t i = 0; i < job->orphans.len; i++) {
		ownership_abandon(job->orphans.items[i].volume);
		committer_review(job->orphans.items[i].volume);
		volume_decref(job->orphans.items[i].volume);
		if ((i + 1) % FENCES_PER_TURN == 0)
			fiber_yield();
	}
	node->membership.setting_aside--;
	waitq_wake(&node->membership.changed);
	fiber_set_deadline(&deadline);
	if (job->retired_id)
		fiber_each(job->orphans.len, HEADS_AT_ONCE, give_head_back, job, &err);
	free(job->orphans.items);
	free(job);
}

static bool awaits_fence(const struct volume *volume)
{
	return volume_is_orphan(volume) && volume_has_head(volume);
}

static void start_setting_aside(struct node *node)
{
	struct setting_aside *job = NEW(struct setting_aside);

	job->node = node;
	job->retired_id = node->membership.state == MEMBERSHIP_RETIRED ? node->id : 0;
	list_each(volume, &node->volumes, struct volume, link) {
		struct orphan orphan = { volume, "" };

		if (!awaits_fence(volume))
			continue;
		if (volume->state.ownership != OWNERSHIP_UNCLAIMED)
			STR_SET(orphan.name, volume->name);
		volume_incref(volume);
		vec_push(&job->orphans, orphan);
	}
	node->membership.setting_aside++;
	fiber_start(node->loop, set_aside, job);
}

void orphans_make(struct node *node)
{
	node->identity.first_seq = log_next_seq(node->log);
	protection_lose_all(&node->layers.protections);
	start_setting_aside(node);
}

void orphans_resume(struct node *node)
{
	list_each(volume, &node->volumes, struct volume, link) {
		if (awaits_fence(volume)) {
			start_setting_aside(node);
			return;
		}
	}
}

int orphans_wait(struct node *node, struct err *err)
{
	int rc = 0;

	while (rc == 0 && node->membership.setting_aside)
		rc = fiber_wait_until_deadline(&node->membership.changed, "volumes to be set aside", err);
	return rc;
}

int orphan_refuse(const struct node *node, const struct layer *layer, const char *what, struct err *err)
{
	if (!layer_is_orphan(node, layer))
		return 0;
	return err_set(err, -ESTALE,
		       "%s dates from before this node lost its id or part of its log, so the store may no "
		       "longer have all of it; fork it, and use the fork",
		       what);
}
