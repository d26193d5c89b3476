/*
 * `snapshot` and `rollback`. Either changes the volume's local state at once, and the committer makes it
 * durable.
 */
#include <stdio.h>
#include <string.h>

#include "blkd/io/attachment.h"
#include "blkd/ops/automatic.h"
#include "blkd/ops/new_volume.h"
#include "blkd/ops/ops.h"
#include "blkd/volume/announce.h"
#include "blkd/volume/quota.h"
#include "blkd/volume/source.h"

struct snapshot_request {
	const struct ref_name *ref;
	struct volume *volume;
	struct map_root index; /* the snapshot index in which the name was found free */
};

static void ignore_snapshot(void *arg, const struct snapshot *snapshot)
{
	(void)arg;
	(void)snapshot;
}

/* Loads the whole snapshot index in the background, so that later names can be checked without the store. */
static void load_index(void *arg)
{
	struct volume *volume = arg;
	struct err err;

	index_each(volume->node->layers.pages, &volume->head.snapshots, ignore_snapshot, NULL, &err);
	volume_decref(volume);
}

static int check_free(struct snapshot_request *request, struct err *err)
{
	struct volume *volume = request->volume;
	struct snapshot found;
	struct snapshot_change *change;
	int rc = volume_find_snapshot(volume, request->ref->snapshot, &found, &change, err);

	request->index = volume->head.snapshots;
	if (!volume->upkeep.index_loaded && request->index.height)
		fiber_start(volume->node->loop, load_index, volume_incref(volume));
	volume->upkeep.index_loaded = true;
	if (rc == 0)
		return err_set(err, -EEXIST,
			       "the snapshot %s exists already; choose another name, or rm it first",
			       ref_text(request->ref).text);
	return rc == -ENOENT ? 0 : rc == -EAGAIN ? no_such_volume(volume->name, err) : rc;
}

static bool is_still_free(const struct snapshot_request *request)
{
	const struct volume *volume = request->volume;
	const struct snapshot_change *change = snapshot_change_find(volume, request->ref->snapshot);

	return volume->active && !volume_is_fenced(volume) &&
	       root_equal(&request->index, &volume->head.snapshots) && !(change && change->layer);
}

/*
 * On success every name is free and room in the log is reserved. That holds only until the caller next waits.
 */
static int prepare(struct snapshot_request *requests, size_t count, struct err *err)
{
	for (;;) {
		size_t free_count = 0;
		int rc = 0;

		for (size_t i = 0; i < count && rc == 0; i++)
			rc = check_free(&requests[i], err);
		for (size_t i = 0; i < count && rc == 0; i++)
			rc = volume_ready(requests[i].volume, err);
		for (size_t i = 0; i < count; i++)
			free_count += is_still_free(&requests[i]);
		if (rc < 0 || free_count == count)
			return rc;
	}
}

/* An automatic snapshot may be one too many, since its retention removes the oldest only afterwards. */
static int check_quotas(const struct snapshot_request *requests, size_t count, bool automatic,
			struct err *err)
{
	int rc = 0;

	for (size_t i = 0; i < count && rc == 0; i++) {
		const struct volume *volume = requests[i].volume;
		uint64_t total = volume_snapshot_count(volume) + !automatic;

		for (size_t j = 0; j < i; j++)
			total += requests[j].volume == volume;
		rc = quota_check_snapshots(volume->node, volume->name, total, err);
	}
	return rc;
}

static void take_one(const struct snapshot_request *request, const char *labels, bool automatic)
{
	struct volume *volume = request->volume;
	struct attributes *attrs = &volume->head.attrs;
	struct snapshot snapshot = {
		.id = node_new_id(volume->node),
		.parent_id = *attrs->basis ? attrs->basis_id : attrs->parent_id,
		.size_bytes = attrs->size_bytes,
		.created_unix_ns = loop_wall_ns(volume->node->loop),
		.key_id = attrs->settings.key_id,
		.automatic = automatic,
		.hot = volume->head.hot,
	};

	STR_SET(snapshot.name, request->ref->snapshot);
	STR_SET(snapshot.labels, labels ? labels : "");
	if (*attrs->basis)
		snprintf(snapshot.parent, sizeof(snapshot.parent), "%s@%s", volume->name, attrs->basis);
	else
		STR_SET(snapshot.parent, attrs->parent);
	snapshot_change_add(volume, &snapshot, volume_freeze(volume))->gets_hot_set = true;
	attrs->basis_id = snapshot.id;
	STR_SET(attrs->basis, snapshot.name);
	volume_amend(volume);
	announce_snapshot(volume, snapshot.name, EVENT_SNAPSHOT);
}

static int check_refs(const struct ref_name *refs, size_t count, struct err *err)
{
	if (count == 0 || count > SNAPSHOTS_AT_ONCE_MAX)
		return err_set(err, -EINVAL, "from 1 to %d snapshots can be taken at once",
			       SNAPSHOTS_AT_ONCE_MAX);
	for (size_t i = 0; i < count; i++) {
		if (!*refs[i].snapshot)
			return err_set(err, -EINVAL, "name the snapshot too, as in %s@NAME", refs[i].volume);
		for (size_t j = 0; j < i; j++) {
			if (strcmp(refs[i].volume, refs[j].volume) == 0 &&
			    strcmp(refs[i].snapshot, refs[j].snapshot) == 0)
				return err_set(err, -EINVAL, "%s is named twice", ref_text(&refs[i]).text);
		}
	}
	return 0;
}

static int wait_for_one(void *arg, size_t index, struct err *err)
{
	return volume_wait_durable(((struct snapshot_request *)arg)[index].volume, err);
}

static int take(struct node *node, const struct ref_name *refs, size_t count, const char *labels, bool wait,
		bool automatic, struct err *err)
{
	struct snapshot_request requests[SNAPSHOTS_AT_ONCE_MAX] = { 0 };
	int rc = check_refs(refs, count, err);

	if (rc < 0 || (rc = check_catalogue(node, count, err)) < 0)
		return rc;
	for (size_t i = 0; i < count && rc == 0; i++) {
		requests[i].ref = &refs[i];
		rc = volume_use_disk(node, refs[i].volume, NULL, &requests[i].volume, err);
	}
	if (rc == 0)
		rc = prepare(requests, count, err);
	if (rc == 0 && node->config.tenants)
		rc = check_quotas(requests, count, automatic, err);
	for (size_t i = 0; i < count && rc == 0; i++)
		take_one(&requests[i], labels, automatic);
	for (size_t i = 0; i < count && requests[i].volume; i++)
		volume_done(volume_incref(requests[i].volume));
	if (rc == 0)
		rc = log_sync(node->log, err);
	if (rc == 0 && wait)
		rc = fiber_each(count, count, wait_for_one, requests, err);
	for (size_t i = 0; i < count; i++)
		volume_decref(requests[i].volume);
	return rc;
}

int ops_snapshot(struct node *node, const struct ref_name *refs, size_t count, const char *labels, bool wait,
		 struct err *err)
{
	return take(node, refs, count, labels, wait, false, err);
}

int snapshot_automatically(struct node *node, const struct ref_name *ref, struct err *err)
{
	return take(node, ref, 1, NULL, false, true, err);
}

static int check_idle(const struct volume *volume, struct err *err)
{
	if (volume->attachment &&
	    (volume->attachment->closing || attachment_status(volume->attachment).connections))
		return err_set(err, -EBUSY, "a guest is connected to %s; stop it before you roll back",
			       volume->name);
	return 0;
}

static int roll_back(struct volume *volume, const struct ref_name *ref, const struct source *source,
		     struct err *err)
{
	struct attributes *attrs = &volume->head.attrs;
	bool resizes = attrs->size_bytes != source->size_bytes;

	attrs->size_bytes = source->size_bytes;
	attrs->basis_id = source->id;
	STR_SET(attrs->basis, ref->snapshot);
	volume_changed(volume);
	volume_set_active(volume, source->layer);
	volume->lsn = log_lsn(volume->node->log);
	announce_volume(volume, EVENT_CHANGED);
	return resizes && volume->attachment ? attachment_restart(volume->attachment, err) : 0;
}

int ops_rollback(struct node *node, const struct ref_name *ref, struct err *err)
{
	AUTO_QUOTA_HOLD struct quota_hold hold = { node };
	AUTO_SOURCE struct source source = { 0 };
	struct volume *volume = NULL;
	int rc = check_refs(ref, 1, err);

	if (rc == 0)
		rc = volume_use_disk(node, ref->volume, NULL, &volume, err);
	if (rc == 0)
		rc = source_open(node, ref, SOURCE_PROTECTED, &source, err);
	if (rc == 0)
		rc = quota_hold_growth(&hold, volume, source.size_bytes, err);
	if (rc == 0)
		rc = volume_ready(volume, err);
	if (rc == 0)
		rc = check_idle(volume, err);
	if (rc == 0)
		rc = roll_back(volume, ref, &source, err);
	source_close(&source);
	return volume_conclude(volume, rc, err);
}
