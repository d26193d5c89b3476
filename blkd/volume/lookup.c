/* A volume that the node does not hold is acquired: its head is read here, and its committer writes it. */
#include "blkd/volume/lookup.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/check.h"
#include "blkd/hot/root_pack.h"
#include "blkd/schema/guard.h"
#include "blkd/schema/heads.h"
#include "blkd/schema/takeover_root.h"
#include "blkd/volume/membership.h"
#include "blkd/volume/own_record.h"
#include "blkd/volume/ownership.h"
#include "blkd/volume/template.h"
#include "blkd/volume/traits.h"

enum {
	/*
	 * Each try that fails means that another node has changed the head. So many in a row will not end
	 * soon.
	 */
	ACQUIRE_TRIES = 20
};

/* A command holds a detached volume for a few round trips. An owner that takes longer is stuck. */
#define BRIEF_OWNER_NS (2 * NS_PER_S)
#define BRIEF_OWNER_POLL_NS (100 * NS_PER_MS)

/* What a caller asks of the volume that it wants to use. */
struct terms {
	struct takeover *takeover; /* or NULL */
	bool disk_only;
	const struct head *unchanged;	 /* if not NULL, the store must still have this head */
	const struct claimant *claimant; /* if not NULL, it takes only what a handover leaves for it */
	bool has_waited;		 /* for a brief owner, which --force may therefore fence */
};

int no_such_volume(const char *name, struct err *err)
{
	return err_set(err, -ENOENT, "there is no volume %s; `blkctl list` shows those that exist", name);
}

int no_such_node(const char *who, struct err *err)
{
	return err_set(err, -ENOENT, "the store knows no node %s; `blkctl nodes` shows those that exist",
		       who);
}

int no_such_ref(const struct ref_name *ref, struct err *err)
{
	if (!*ref->snapshot)
		return no_such_volume(ref->volume, err);
	return err_set(err, -ENOENT, "%s has no snapshot %s", ref->volume, ref->snapshot);
}

struct owner_text owner_text(const struct node *node, const char *owner, uint64_t owner_id)
{
	struct owner_text out;

	if (strcmp(owner, node->config.name) == 0)
		snprintf(out.text, sizeof(out.text), "another node called %s, with the id %016" PRIx64, owner,
			 owner_id);
	else
		snprintf(out.text, sizeof(out.text), "node %s", owner);
	return out;
}

int refuse_foreign_head(const struct node *node, const char *name, const struct head *head, struct err *err)
{
	struct owner_text owner = owner_text(node, head->owner, head->owner_id);

	if (head->state == HEAD_PENDING)
		return err_set(
			err, -EBUSY,
			"%s is pending: %s has made it and not yet committed it; wait, or use it there", name,
			owner.text);
	if (head->offered_by && (head_is_offer(head) || head->owner_id == node->id))
		return err_set(
			err, -EBUSY,
			"%s is being handed to %s; wait for its guest to run, or attach it there or on the "
			"node that it came from",
			name, head->owner_id == node->id ? "this node" : owner.text);
	if (strcmp(head->owner, node->config.name) == 0)
		return err_set(err, -EBUSY,
			       "%s belongs to %s; if that was this host before it was rebuilt or restored, "
			       "use `attach "
			       "--force`",
			       name, owner.text);
	return err_set(err, -EBUSY, "%s is %s %s; %s there, or use `attach --force` if that node is gone",
		       name, head->attached ? "attached on" : "owned by", owner.text,
		       head->attached ? "detach it" : "checkpoint it");
}

int head_get_live(struct node *node, const char *name, struct head *out, struct etag *etag, struct err *err)
{
	int rc = head_get(node->bucket, name, out, etag, err);

	return rc == 0 && out->state == HEAD_TOMBSTONE ? no_such_volume(name, err) : rc;
}

static bool has_brief_owner(const struct node *node, const struct head *head)
{
	return head->state == HEAD_LIVE && head->owner_id && head->owner_id != node->id && !head->attached &&
	       !head->attrs.is_sandbox && !head->offered_by;
}

bool head_outlast_brief_owner(struct node *node, const char *name)
{
	uint64_t until_ns = loop_now_ns(node->loop) + BRIEF_OWNER_NS;
	struct head head;
	struct err err;

	while (head_get_live(node, name, &head, NULL, &err) == 0) {
		if (!has_brief_owner(node, &head) || loop_now_ns(node->loop) >= until_ns)
			return head.state == HEAD_LIVE && !head.owner_id;
		COVER("a command waited for a brief owner");
		fiber_sleep(BRIEF_OWNER_POLL_NS);
	}
	return false;
}

int volume_lookup(struct node *node, const char *name, struct volume **out, struct err *err)
{
	struct volume *volume;

	*out = NULL;
	while ((volume = volume_find(node, name)) && volume_is_in_transit(volume)) {
		int rc = volume_wait(volume_incref(volume), err);

		volume_decref(volume);
		if (rc < 0)
			return rc;
	}
	*out = volume;
	return 0;
}

/* An epoch alone may be that of a later volume with the name, once the earlier one's head has been deleted.
 */
static int check_conditions(const char *name, const struct head *head, const struct takeover *takeover,
			    struct err *err)
{
	if (!takeover || (takeover->if_owner_id && PLANTED("unconditional recovery")))
		return 0;
	if (takeover->has_if_epoch && takeover->if_epoch != head->epoch)
		return err_set(err, -ESTALE,
			       "%s is at epoch %" PRIu64 ", not %" PRIu64 ": another node took it first",
			       name, head->epoch, takeover->if_epoch);
	if (takeover->if_owner_id && takeover->if_owner_id != head->owner_id)
		return err_set(err, -ESTALE, "%s has changed its owner meanwhile", name);
	return 0;
}

bool head_is_left_for(const struct node *node, const struct head *head, enum standby standby)
{
	if (standby == STANDBY_OUTGOING)
		return head->offered_by == node->id;
	return head->owner_id == node->id && head->offered_by;
}

/* During a handover, only `attach` on one of its two nodes may take the volume without force. */
static bool is_in_the_way(const struct node *node, const struct head *head, const struct takeover *takeover)
{
	if (!head->owner_id || (takeover && takeover->force))
		return false;
	if (!head->offered_by)
		return head->owner_id != node->id;
	return !takeover || (head->owner_id != node->id && head->offered_by != node->id &&
			     !PLANTED("third node slips in"));
}

static int check_takeable(struct node *node, const char *name, const struct head *head,
			  const struct takeover *takeover, struct err *err)
{
	int rc = check_conditions(name, head, takeover, err);

	if (rc < 0)
		return rc;
	if (head->state == HEAD_PENDING || is_in_the_way(node, head, takeover))
		return refuse_foreign_head(node, name, head, err);
	if (takeover && keyring_require(node->config.keyring, head->attrs.settings.key_id, err) < 0)
		return err_prefix(err, "cannot open %s", name);
	return 0;
}

static int has_changed(const char *name, struct err *err)
{
	return err_set(err, -EBUSY, "%s has been used or changed meanwhile", name);
}

static struct volume *start_acquiring(struct node *node, const char *name, const struct head *head,
				      const struct etag *etag, const struct terms *terms)
{
	struct volume *volume = volume_incref(volume_new(node, name, OWNERSHIP_ACQUIRING, LIFE_LIVE));

	volume->users = 1;
	volume->etag = *etag;
	volume->head = *head;
	head_next_epoch(&volume->head);
	volume->head.owner_id = node->id;
	volume->head.attached = terms->takeover && !head->attrs.is_sandbox;
	STR_SET(volume->head.owner, node->config.name);
	if (terms->claimant && !PLANTED("unmarked claim")) {
		volume->head.offered_by = node->id;
		volume->handover.successor = (struct successor){ node->id, .has_guest = true };
		STR_SET(volume->handover.successor.name, node->config.name);
	}
	volume_save(volume);
	templates_see_head(node, name, NULL);
	committer_review(volume);
	return volume;
}

static void prefetch_root(struct node *node, const struct map_root *root)
{
	if (root->height && !pages_find(node->layers.pages, &root->ptr, root->height - 1))
		pages_load(node->layers.pages, &root->ptr, root->height - 1, BUCKET_DEMAND, NULL);
}

/*
 * Takes the volume from the store. It leaves *out NULL, and returns 0, if another node or command got in
 * between.
 */
static int acquire(struct node *node, const char *name, const struct terms *terms, struct volume **out,
		   bool *may_land_yet, struct err *err)
{
	struct takeover *takeover = terms->takeover;
	struct takeover_root_key takeover_root = { "" };
	struct volume *volume;
	struct head head = { 0 };
	struct etag etag;
	int rc = membership_wait(node, err);
	uint64_t id = node->id, read_number = membership_start_read(node), holder_id;

	if (rc == 0)
		rc = head_get_live(node, name, &head, &etag, err);
	if (rc == 0)
		rc = membership_wait_for_read(node, read_number, err);
	if (rc == 0 && terms->disk_only)
		rc = check_is_disk(&head.attrs, name, "", err);
	if (rc == 0 && terms->unchanged && terms->unchanged->commit_id != head.commit_id)
		rc = has_changed(name, err);
	if (rc == 0 && terms->claimant && !head_is_left_for(node, &head, terms->claimant->standby))
		return 0;
	if (rc == 0)
		rc = check_takeable(node, name, &head, takeover, err);
	if (rc == 0 && has_brief_owner(node, &head) && !terms->has_waited)
		rc = refuse_foreign_head(node, name, &head, err);
	if (rc == 0 && takeover) {
		prefetch_root(node, &head.root);
		prefetch_root(node, &head.hot);
	}
	holder_id = head_is_offer(&head) ? 0 : head.owner_id;
	if (rc == 0 && takeover && holder_id && holder_id != node->id) {
		STR_SET(takeover->fenced_node, head.owner);
		rc = takeover_root_put(node->bucket, head.owner_id, head.attrs.id,
				       &(struct takeover_root){ head.snapshots, head.root, head.serial },
				       &takeover_root, err);
	}
	/* A volume that was set aside here may still need the maps that this head names. */
	if (rc == 0 && holder_id == node->id)
		rc = own_record_update(node, err);
	if (rc == 0)
		rc = log_reserve(node->log, err);
	if (rc < 0 || volume_find(node, name) || node->id != id)
		return rc;
	if (terms->claimant && !terms->claimant->still_wants(terms->claimant->arg, &head))
		return 0;
	volume = start_acquiring(node, name, &head, &etag, terms);
	/* A guest waits, and will most likely read what it wrote last. The claim is on its way meanwhile. */
	if (terms->claimant && terms->claimant->standby == STANDBY_INCOMING)
		root_pack_install(&node->prefetches, &node->layers, &head.root);
	while (rc == 0 && !volume_is_gone(volume) && volume->state.ownership == OWNERSHIP_ACQUIRING)
		rc = volume_wait(volume, err);
	if (rc == 0 && !volume_is_gone(volume)) {
		*out = volume;
		return 0;
	}
	*may_land_yet = true;
	if (rc == 0 && *takeover_root.text && volume->failure.code == -EAGAIN)
		rc = object_delete(node->bucket, takeover_root.text, err);
	volume_done(volume);
	return rc;
}

struct passing_guard {
	struct bucket *bucket;
	char name[NAME_SIZE];
	uint64_t number;
};

static void end_guard(void *arg)
{
	AUTO_FREE struct passing_guard *guard = arg;
	struct deadline deadline = { 0 }; /* it never expires, but it lets the store's refusals through */

	fiber_set_deadline(&deadline);
	guard_delete(guard->bucket, guard->name, guard->number, NULL);
}

/*
 * If the volume were removed and its head deleted between the read and the write, some stores would create
 * the head again. On those, a guard stands from before the read until the write has an outcome.
 */
static int acquire_guarded(struct node *node, const char *name, const struct terms *terms,
			   struct volume **out, struct err *err)
{
	struct passing_guard guard = { node->bucket };
	bool may_land_yet = false;
	int rc = membership_wait(node, err);

	if (rc == 0 && traits_allow_revival(node, name)) {
		STR_SET(guard.name, name);
		guard.number = loop_random_u64(node->loop) | 2;
		rc = guard_put(node->bucket, name, guard.number, err);
	}
	if (rc == 0)
		rc = acquire(node, name, terms, out, &may_land_yet, err);
	if (guard.number && !may_land_yet)
		fiber_start(node->loop, end_guard, mem_dup(&guard, sizeof(guard)));
	return rc;
}

/* Returns whether another try may succeed, after one has found the volume busy. */
static bool wait_for_owner(struct node *node, const char *name, struct terms *terms)
{
	bool may_fence = terms->takeover && terms->takeover->force && !terms->has_waited;

	terms->has_waited = true;
	return !terms->unchanged && (head_outlast_brief_owner(node, name) || may_fence);
}

static int use(struct node *node, const char *name, struct terms *terms, struct volume **out, struct err *err)
{
	for (int tries = 0; tries < ACQUIRE_TRIES; tries++) {
		int rc = volume_lookup(node, name, out, err);

		if (rc == 0 && *out && terms->unchanged)
			rc = has_changed(name, err);
		if (rc == 0 && *out && terms->disk_only)
			rc = check_is_disk(&(*out)->head.attrs, name, "", err);
		if (rc == 0 && *out)
			rc = check_conditions(name, &(*out)->head, terms->takeover, err);
		if (rc == 0 && *out)
			volume_incref(*out)->users++;
		else if (rc == 0)
			rc = acquire_guarded(node, name, terms, out, err);
		if (rc < 0)
			*out = NULL;
		if (rc == -EBUSY && wait_for_owner(node, name, terms))
			continue;
		if (rc < 0 || *out)
			return rc;
	}
	return err_set(err, -EBUSY, "other nodes keep changing %s; try again", name);
}

int volume_use(struct node *node, const char *name, struct takeover *takeover, struct volume **out,
	       struct err *err)
{
	return use(node, name, &(struct terms){ takeover }, out, err);
}

int volume_use_disk(struct node *node, const char *name, struct takeover *takeover, struct volume **out,
		    struct err *err)
{
	return use(node, name, &(struct terms){ takeover, .disk_only = true }, out, err);
}

int volume_use_unchanged(struct node *node, const char *name, const struct head *head, struct volume **out,
			 struct err *err)
{
	return use(node, name, &(struct terms){ .unchanged = head }, out, err);
}

int volume_claim(struct node *node, const char *name, const struct claimant *claimant, struct volume **out,
		 struct err *err)
{
	*out = NULL;
	return acquire_guarded(
		node, name,
		&(struct terms){ &(struct takeover){ 0 }, .disk_only = true, .claimant = claimant }, out,
		err);
}

void volume_done(struct volume *volume)
{
	if (!volume)
		return;
	volume->users--;
	committer_review(volume);
	volume_decref(volume);
}

int volume_ready(struct volume *volume, struct err *err)
{
	int rc = log_reserve(volume->node->log, err);

	if (rc == 0 && !volume->active)
		return no_such_volume(volume->name, err);
	if (rc == 0 && volume_is_orphan(volume))
		ownership_abandon(volume);
	return rc == 0 && volume_is_fenced(volume) ? ownership_fenced_error(volume, err) : rc;
}

int volume_conclude(struct volume *volume, int rc, struct err *err)
{
	if (!volume)
		return rc;
	if (rc == 0)
		rc = log_sync(volume->node->log, err);
	volume_done(volume_incref(volume));
	if (rc == 0 && !volume->attachment && volume->head.state == HEAD_LIVE)
		rc = volume_wait_durable(volume, err);
	volume_decref(volume);
	return rc;
}
