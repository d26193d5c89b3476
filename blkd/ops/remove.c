/* `rm`. It removes only names: the data stays for as long as a fork or another snapshot reaches it. */
#include "blkd/ops/remove.h"

#include <inttypes.h>
#include <string.h>

#include "blkd/gc/reserve.h"
#include "blkd/io/attachment.h"
#include "blkd/ops/cache_pin_review.h"
#include "blkd/ops/describe.h"
#include "blkd/ops/labels.h"
#include "blkd/ops/lesson.h"
#include "blkd/volume/membership.h"
#include "blkd/volume/own_record.h"
#include "blkd/volume/ownership.h"
#include "blkd/volume/source.h"
#include "blkd/volume/sweep.h"

enum {
	VOLUMES_AT_ONCE = 64 /* in parallel, to overlap their round trips to the store */
};

/* Everything that the command removes from one volume. */
struct target {
	const char *name;
	const struct ref_name **snapshots;
	size_t snapshot_count;
	bool whole; /* the volume itself is named */
};

struct removal {
	struct node *node;
	bool force, recursive;
	const char *label; /* that a volume must still have when it goes; or NULL */
	VEC(struct target) targets;
};

static struct attachment *find_attachment(const struct removal *removal, const struct target *target)
{
	const struct volume *volume = volume_find(removal->node, target->name);
	struct attachment *attachment = NULL;

	if (target->whole)
		return volume && volume->attachment
			       ? volume->attachment
			       : attachment_find_unowned(removal->node->io, target->name);
	for (size_t i = 0; i < target->snapshot_count && !attachment; i++)
		attachment = attachment_find(removal->node->io, target->snapshots[i]);
	return attachment;
}

static int check_detached(const struct removal *removal, const struct target *target, struct err *err)
{
	const struct attachment *attachment = removal->force ? NULL : find_attachment(removal, target);

	if (!attachment)
		return 0;
	return err_set(err, -EBUSY,
		       "%s is attached; detach it first, or use --force to disconnect it and drop what is "
		       "not yet in the store",
		       ref_text(&attachment->name).text);
}

static int check_empty(const struct removal *removal, const struct target *target, bool is_sandbox,
		       uint64_t snapshots, struct err *err)
{
	if (!target->whole || is_sandbox || removal->recursive || snapshots <= target->snapshot_count)
		return 0;
	return err_set(err, -ENOTEMPTY,
		       "%s still has %" PRIu64 " snapshot(s); name them too, or use --recursive",
		       target->name, snapshots - target->snapshot_count);
}

static int check_label(const struct removal *removal, const struct target *target,
		       const struct settings *settings, struct err *err)
{
	if (!removal->label || labels_match(settings->labels, removal->label))
		return 0;
	return err_set(err, -EBADE, "%s no longer has the label %s", target->name, removal->label);
}

/* From a sandbox snapshot, only whole numbers can be removed, and not the latest. */
static int check_number(const struct target *target, uint64_t latest, struct err *err)
{
	for (size_t i = 0; i < target->snapshot_count && !target->whole; i++) {
		const struct ref_name *ref = target->snapshots[i];

		if (!sandbox_record_is_manifest(ref->snapshot))
			return err_set(err, -EINVAL,
				       "%s is a part, and can be removed only with its sandbox snapshot",
				       ref_text(ref).text);
		if (sandbox_record_number(ref->snapshot) == latest)
			return err_set(err, -EINVAL,
				       "%s is the latest, and can be removed only with the whole sandbox "
				       "snapshot: rm %s",
				       ref_text(ref).text, ref->volume);
	}
	return 0;
}

static int check_target(void *arg, size_t index, struct err *err)
{
	const struct removal *removal = arg;
	const struct target *target = &removal->targets.items[index];
	struct ref_name name = { "" };
	struct item item;
	int rc = check_detached(removal, target, err);

	for (size_t i = 0; i < target->snapshot_count && rc == 0; i++)
		rc = ops_info(removal->node, target->snapshots[i], &item, err);
	STR_SET(name.volume, target->name);
	if (rc == 0)
		rc = ops_info(removal->node, &name, &item, err);
	if (rc == 0 && item.kind == KIND_SANDBOX)
		rc = check_number(target, item.number, err);
	if (rc == 0)
		rc = check_label(removal, target, &item.settings, err);
	if (rc != 0)
		return rc;
	if (strcmp(item.name.volume, target->name) != 0)
		return err_set(err, -ESTALE, "%s is fenced; what this node held of it is now called %s",
			       target->name, item.name.volume);
	if (!item.local && item.owner_id && item.owner_id != removal->node->id &&
	    item.state != ITEM_PENDING && !head_outlast_brief_owner(removal->node, target->name))
		return err_set(err, -EBUSY,
			       "%s is owned by %s; remove it there, or `retire` that node if it is gone",
			       target->name, owner_text(removal->node, item.owner, item.owner_id).text);
	return check_empty(removal, target, item.kind == KIND_SANDBOX, item.snapshot_count, err);
}

/* Closes the target's attachments. On success none is left, and room in the log is reserved. */
static int disconnect(const struct removal *removal, const struct target *target, struct err *err)
{
	for (;;) {
		struct attachment *attachment;
		int rc = log_reserve_unless_failed(removal->node->log, err);

		if (rc == 0)
			rc = check_detached(removal, target, err);
		if (rc < 0 || !(attachment = find_attachment(removal, target)))
			return rc;
		if (attachment->closing)
			fiber_wait(&attachment->changed);
		else
			attachment_close(attachment);
	}
}

static void unpin_volume(struct node *node, const char *name)
{
	struct ref_name ref = { "" };

	STR_SET(ref.volume, name);
	cache_pins_end_removed(node, &ref);
}

int remove_head(struct node *node, const char *name, struct head *head, struct etag *etag, struct err *err)
{
	int rc = head_remove(node->bucket, name, head, etag, err);

	if (rc < 0)
		return rc;
	events_add(&node->events, &(struct event){ EVENT_REMOVED, name });
	unpin_volume(node, name);
	sweep_later(node, name, head, etag);
	return 0;
}

static int remove_local(const struct removal *removal, const struct target *target, struct volume *volume,
			struct err *err)
{
	bool was_fenced = volume_is_fenced(volume);
	int rc = check_label(removal, target, &volume->head.attrs.settings, err);

	if (rc < 0)
		return rc;
	volume_incref(volume)->users++;
	lesson_start(volume);
	rc = disconnect(removal, target, err);
	/* If it was fenced during a wait, its name no longer led to its attachment. */
	if (rc == 0 && volume->attachment)
		rc = ownership_fenced_error(volume, err);
	if (rc == 0)
		rc = check_label(removal, target, &volume->head.attrs.settings, err);
	if (rc == 0)
		rc = check_empty(removal, target, volume->head.attrs.is_sandbox,
				 volume_snapshot_count(volume), err);
	if (rc == 0) {
		volume_start_removal(volume);
		rc = log_sync(removal->node->log, err);
		unpin_volume(removal->node, target->name);
	}
	while (rc == 0 && (!volume_is_gone(volume) || volume->committer.round) && !was_fenced)
		rc = volume_wait(volume, err);
	if (rc == 0 && !was_fenced && volume_is_fenced(volume))
		rc = err_set(err, -ESTALE,
			     "%s is fenced: another node had taken it, so only this node's state was removed",
			     target->name);
	lesson_wait(volume);
	volume_done(volume);
	return rc;
}

/*
 * Removes a volume that is not on this node, by replacing its head with a tombstone. Returns -EAGAIN if the
 * caller has to look again.
 */
static int remove_stored(const struct removal *removal, const struct target *target, struct err *err)
{
	struct node *node = removal->node;
	struct head head;
	struct etag etag;
	uint64_t id = node->id;
	int rc = disconnect(removal, target, err);

	if (rc == 0)
		rc = membership_wait(node, err);
	if (rc == 0)
		rc = head_get_live(node, target->name, &head, &etag, err);
	if (rc != 0 || volume_find(node, target->name))
		return rc < 0 ? rc : -EAGAIN;
	if (check_label(removal, target, &head.attrs.settings, err) < 0)
		return err->code;
	if (head_is_offer(&head) && head.attached && !removal->force)
		return refuse_foreign_head(node, target->name, &head, err);
	if (head.owner_id && head.owner_id != node->id && head.state != HEAD_PENDING)
		return head_outlast_brief_owner(node, target->name)
			       ? -EAGAIN
			       : refuse_foreign_head(node, target->name, &head, err);
	rc = check_empty(removal, target, head.attrs.is_sandbox, head.snapshot_count, err);
	/* A volume that was set aside on this node may still rely on this head to protect its map. */
	if (rc == 0 && head.owner_id == node->id)
		rc = own_record_update(node, err);
	if (rc == 0)
		rc = membership_check(node, err);
	if (rc < 0 || node->id != id)
		return rc < 0 ? rc : -EAGAIN;
	rc = remove_head(node, target->name, &head, &etag, err);
	return rc == -ESTALE ? -EAGAIN : rc;
}

static int remove_snapshot(struct volume *volume, const char *name, struct err *err)
{
	for (;;) {
		struct snapshot snapshot;
		struct snapshot_change *change;
		int rc = log_reserve_unless_failed(volume->node->log, err);

		if (rc == 0)
			rc = volume_find_snapshot(volume, name, &snapshot, &change, err);
		if (rc != 0)
			return rc == -EAGAIN ? no_such_volume(volume->name, err) : rc;
		if (!log_try_reserve(volume->node->log) && !log_usage(volume->node->log).failed)
			continue;
		volume_remove_snapshot(volume, &snapshot);
		return 0;
	}
}

/*
 * Removes the parts of a manifest that has been removed. If a crash comes in between, the series' retention
 * finds them later.
 */
static int remove_parts(struct volume *volume, const char *manifest, struct err *err)
{
	AUTO_SNAPSHOT_LIST struct snapshot_list snapshots = { 0 };
	int rc = snapshot_list_read(volume->node, volume->name, &snapshots, err);

	for (size_t i = 0; i < snapshots.list.len && (rc == 0 || rc == -ENOENT); i++) {
		const char *name = snapshots.list.items[i].snapshot.name;

		if (sandbox_record_number(name) == sandbox_record_number(manifest))
			rc = remove_snapshot(volume, name, err);
	}
	return rc == -ENOENT ? 0 : rc;
}

static int remove_snapshots(const struct removal *removal, const struct target *target, struct err *err)
{
	struct volume *volume;
	size_t removed = 0;
	int rc = volume_use(removal->node, target->name, NULL, &volume, err);

	if (rc == 0)
		rc = disconnect(removal, target, err);
	for (size_t i = 0; i < target->snapshot_count && rc == 0; i++) {
		rc = remove_snapshot(volume, target->snapshots[i]->snapshot, err);
		if (rc == 0 && volume->head.attrs.is_sandbox)
			rc = remove_parts(volume, target->snapshots[i]->snapshot, err);
		removed += rc == 0;
	}
	for (size_t i = 0; i < removed; i++)
		cache_pins_end_removed(removal->node, target->snapshots[i]);
	if (rc == 0 && volume_is_fenced(volume)) {
		volume_done(volume);
		return log_sync(removal->node->log, err);
	}
	return volume_conclude(volume, rc, err);
}

static int remove_target(void *arg, size_t index, struct err *err)
{
	const struct removal *removal = arg;
	const struct target *target = &removal->targets.items[index];
	bool has_made_room = false;
	int rc = -EAGAIN;

	if (!target->whole)
		return remove_snapshots(removal, target, err);
	while (rc == -EAGAIN) {
		struct volume *volume;

		rc = volume_lookup(removal->node, target->name, &volume, err);
		if (rc == 0)
			rc = volume ? remove_local(removal, target, volume, err)
				    : remove_stored(removal, target, err);
		if (rc == -ENOSPC && !has_made_room &&
		    reserve_object_delete(removal->node->bucket, removal->node->config.store_url)) {
			has_made_room = true;
			rc = -EAGAIN;
		}
	}
	return rc;
}

static int compare_refs(const void *a, const void *b)
{
	const struct ref_name *x = *(const struct ref_name *const *)a,
			      *y = *(const struct ref_name *const *)b;
	int order = strcmp(x->volume, y->volume);

	return order ? order : strcmp(x->snapshot, y->snapshot);
}

/* Sorts the REFs, drops repeats, and makes one target for each volume. */
static void group_refs(struct removal *removal, const struct ref_name **refs, size_t count)
{
	size_t kept = 0;

	qsort(refs, count, sizeof(*refs), compare_refs);
	for (size_t i = 0; i < count; i++) {
		struct target *last = vec_last(&removal->targets);
		bool whole = !*refs[i]->snapshot;

		if (kept && compare_refs(&refs[kept - 1], &refs[i]) == 0)
			continue;
		refs[kept++] = refs[i];
		if (last && strcmp(last->name, refs[i]->volume) == 0)
			last->snapshot_count++;
		else
			vec_push(&removal->targets,
				 (struct target){ refs[i]->volume, refs + kept - !whole, !whole, whole });
	}
}

int ops_remove(struct node *node, const struct ref_name *refs, size_t count, bool force, bool recursive,
	       struct err *err)
{
	AUTO_FREE const struct ref_name **sorted = mem_zalloc(count, sizeof(*sorted));
	struct removal removal = { node, force, recursive };
	int rc;

	for (size_t i = 0; i < count; i++)
		sorted[i] = &refs[i];
	group_refs(&removal, sorted, count);
	rc = fiber_each(removal.targets.len, VOLUMES_AT_ONCE, check_target, &removal, err);
	if (rc == 0)
		rc = fiber_each(removal.targets.len, VOLUMES_AT_ONCE, remove_target, &removal, err);
	free(removal.targets.items);
	return rc;
}

int remove_if_labelled(struct node *node, const struct ref_name *volume, const char *label, bool force,
		       bool recursive, struct err *err)
{
	struct target target = { volume->volume, .whole = true };
	struct removal removal = { node, force, recursive, label, { .items = &target, .len = 1 } };
	int rc = check_target(&removal, 0, err);

	return rc < 0 ? rc : remove_target(&removal, 0, err);
}
