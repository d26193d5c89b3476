/* The commands that create a volume, change its settings or its size, and checkpoint it. */
#include <string.h>

#include "base/units.h"
#include "blkd/io/attachment.h"
#include "blkd/ops/cordon.h"
#include "blkd/ops/new_volume.h"
#include "blkd/ops/ops.h"
#include "blkd/schema/heads.h"
#include "blkd/volume/announce.h"
#include "blkd/volume/membership.h"
#include "blkd/volume/ownership.h"
#include "blkd/volume/quota.h"

/* Creating a volume that exists succeeds if it is what was asked for, so that a client can retry. */
static int check_repeat(const char *name, const struct attributes *found, const struct attributes *wanted,
			struct err *err)
{
	if (found->size_bytes == wanted->size_bytes &&
	    found->settings.durability == wanted->settings.durability && !*found->parent &&
	    !found->is_sandbox)
		return 0;
	return err_set(err, -EEXIST,
		       "the volume %s exists already, as a %s %s; choose another name, or rm it first", name,
		       size_text(found->size_bytes).text,
		       found->is_sandbox ? "sandbox snapshot"
		       : *found->parent	 ? "fork"
					 : "disk with other settings");
}

int ops_create(struct node *node, const char *name, uint64_t size_bytes, const struct settings *settings,
	       bool *created, struct err *err)
{
	struct head head = { .state = HEAD_LIVE, .committed_unix_ns = loop_wall_ns(node->loop) },
		    found = { .state = HEAD_TOMBSTONE };
	AUTO_QUOTA_HOLD struct quota_hold hold = { node };
	struct etag etag = { 0 };
	struct volume *volume = NULL;
	int rc = check_size(size_bytes, err);

	*created = false;
	if (rc == 0)
		rc = attributes_new(node, name, settings, &head.attrs, err);
	head.attrs.size_bytes = size_bytes;
	if (rc == 0)
		rc = quota_hold(&hold, name, size_bytes, err);
	if (rc == 0)
		rc = volume_lookup(node, name, &volume, err);
	if (volume)
		return check_repeat(name, &volume->head.attrs, &head.attrs, err);
	if (rc == 0)
		rc = cordon_check(node, err);
	if (rc == 0)
		rc = membership_wait_for_read(node, membership_start_read(node), err);
	while (rc == 0 && found.state == HEAD_TOMBSTONE) {
		head_succeed(&head, &found);
		rc = head_swap(node->bucket, name, &head, &etag, err);
		found = head;
		if (rc == -ESTALE)
			rc = head_get(node->bucket, name, &found, &etag, err);
	}
	*created = rc == 0 && id_equal(found.attrs.id, head.attrs.id);
	if (*created) {
		events_add(&node->events, &(struct event){ EVENT_CREATED, name });
		events_add(&node->events,
			   &(struct event){ EVENT_DURABLE, name, .as_of_unix_ns = head.committed_unix_ns });
	}
	return rc < 0 || *created ? rc : check_repeat(name, &found.attrs, &head.attrs, err);
}

int ops_create_ephemeral(struct node *node, const char *name, uint64_t size_bytes,
			 const struct settings *settings, bool *created, struct err *err)
{
	struct volume *volume = NULL;
	AUTO_QUOTA_HOLD struct quota_hold hold = { node, .is_ephemeral = true, .is_urgent = true };
	struct attributes attrs;
	int rc = check_size(size_bytes, err);

	*created = false;
	if (rc == 0)
		rc = check_catalogue(node, 1, err);
	if (rc == 0)
		rc = attributes_new(node, name, settings, &attrs, err);
	attrs.size_bytes = size_bytes;
	if (rc == 0)
		rc = quota_hold(&hold, name, size_bytes, err);
	while (rc == 0 && (rc = volume_lookup(node, name, &volume, err)) == 0 && !volume) {
		rc = log_reserve(node->log, err);
		if (rc == 0)
			rc = membership_check(node, err);
		if (rc == 0 && !cordon_exempts(&attrs))
			rc = cordon_check(node, err);
		if (rc == 0 && !volume_find(node, name)) {
			announce_created(volume_new_empty(
				node, name, (struct volume_state){ OWNERSHIP_UNCLAIMED, LIFE_LIVE }, &attrs));
			*created = true;
			return log_sync(node->log, err);
		}
	}
	return rc < 0 ? rc : check_repeat(name, &volume->head.attrs, &attrs, err);
}

static void merge_settings(struct settings *into, const struct settings *from, unsigned fields)
{
	if (fields & SET_DURABILITY)
		into->durability = from->durability;
	if (fields & SET_KEY)
		into->key_id = from->key_id;
	if (fields & SET_EXPIRY)
		into->expires_unix_ns = from->expires_unix_ns;
	if (fields & SET_SNAPSHOT_EVERY)
		into->snapshot_every_ns = from->snapshot_every_ns;
	if (fields & SET_SNAPSHOT_KEEP)
		into->snapshot_keep = from->snapshot_keep;
	if (fields & SET_IOPS)
		into->iops_limit = from->iops_limit;
	if (fields & SET_BANDWIDTH)
		into->bandwidth_limit_bytes = from->bandwidth_limit_bytes;
	if (fields & SET_DIRTY)
		into->dirty_limit_bytes = from->dirty_limit_bytes;
	if (fields & SET_DEDUP)
		into->no_dedup = from->no_dedup;
	if (fields & SET_LABELS)
		STR_SET(into->labels, from->labels);
}

int ops_configure(struct node *node, const char *name, const struct settings *settings, unsigned fields,
		  struct err *err)
{
	struct attributes wanted = { .settings = *settings };
	struct volume *volume = NULL;
	int rc = fields & SET_KEY ? attributes_new(node, name, settings, &wanted, err) : 0;

	if (rc == 0)
		rc = volume_use(node, name, NULL, &volume, err);
	if (rc == 0)
		rc = volume_ready(volume, err);
	if (rc == 0 && attributes_are_reservation(&volume->head.attrs))
		rc = no_such_volume(name, err);
	if (rc == 0) {
		merge_settings(&volume->head.attrs.settings, &wanted.settings, fields);
		if (volume->attachment)
			attachment_apply_limits(volume->attachment);
		/* A layer has one key, so later writes need a new active layer. */
		if (volume->active->key_id != volume->head.attrs.settings.key_id) {
			struct layer *frozen = volume_freeze(volume);

			volume_set_active(volume, frozen);
			layer_decref(&node->layers, frozen);
		}
		volume_amend(volume);
		announce_volume(volume, EVENT_CHANGED);
	}
	return volume_conclude(volume, rc, err);
}

int ops_resize(struct node *node, const char *name, uint64_t size_bytes, struct err *err)
{
	AUTO_QUOTA_HOLD struct quota_hold hold = { node };
	struct volume *volume = NULL;
	int rc = check_size(size_bytes, err);

	if (rc == 0)
		rc = volume_use_disk(node, name, NULL, &volume, err);
	if (rc == 0)
		rc = quota_hold_growth(&hold, volume, size_bytes, err);
	if (rc == 0)
		rc = volume_ready(volume, err);
	if (rc == 0 && size_bytes < volume->head.attrs.size_bytes)
		rc = err_set(err, -EINVAL, "%s has %s, and a disk can only grow", name,
			     size_text(volume->head.attrs.size_bytes).text);
	if (rc == 0 && size_bytes > volume->head.attrs.size_bytes) {
		volume->head.attrs.size_bytes = size_bytes;
		volume_amend(volume);
		announce_volume(volume, EVENT_CHANGED);
		if (volume->attachment && volume->attachment->server)
			vhost_server_resize(volume->attachment->server, size_bytes);
	}
	return volume_conclude(volume, rc, err);
}

int ops_checkpoint(struct node *node, const char *name, struct err *err)
{
	struct volume *volume = volume_find(node, name);
	struct head head;
	int rc =
		volume && commit_releases(volume->state.commit) ? 0 : volume_lookup(node, name, &volume, err);

	if (volume && attributes_are_reservation(&volume->head.attrs))
		return no_such_volume(name, err);
	if (volume || rc < 0)
		return rc < 0 ? rc : volume_wait_durable(volume, err);
	list_each(other, &node->volumes, struct volume, link) {
		if (strcmp(other->fenced_from, name) == 0 && !volume_is_removing(other))
			return ownership_fenced_error(other, err);
	}
	rc = head_get_live(node, name, &head, NULL, err);
	if (rc == 0 && head.attrs.is_sandbox && head.state == HEAD_LIVE)
		return 0;
	return rc == 0 && head.owner_id && head.owner_id != node->id && !head_outlast_brief_owner(node, name)
		       ? refuse_foreign_head(node, name, &head, err)
		       : rc;
}
