/* Getting a sandbox snapshot's head onto this node, reserving it there, and clearing it away. */
#include <string.h>

#include "base/check.h"
#include "blkd/io/attachment.h"
#include "blkd/ops/describe.h"
#include "blkd/ops/new_volume.h"
#include "blkd/ops/sandbox_internal.h"
#include "blkd/schema/heads.h"
#include "blkd/volume/lookup.h"
#include "blkd/volume/membership.h"
#include "blkd/volume/quota.h"

/*
 * How long a reserved head stays on this node. It has to cover saving a guest's memory, and yet free the name
 * if the caller has died.
 */
#define RESERVATION_NS (600 * NS_PER_S)
enum {
	OPEN_TRIES = 20 /* each lost race for the head costs one */
};

bool sandbox_needs_a_series(const struct sandbox_spec *spec)
{
	return series_terms_need_a_series(&spec->terms) && !spec->is_first;
}

int sandbox_check_extensible(const char *name, const struct attributes *attrs,
			     const struct sandbox_spec *spec, struct err *err)
{
	bool is_series = series_writer_of(attrs).keep;

	if (sandbox_needs_a_series(spec) || (is_series && spec->keep && !spec->is_first))
		return PLANTED("superseded writer") && is_series
			       ? 0
			       : series_check_terms(name, attrs, &spec->terms, err);
	if (attributes_are_reservation(attrs))
		return 0;
	return err_set(err, -EEXIST, "the %s %s exists already; choose another name, or rm it first",
		       !attrs->is_sandbox ? "volume"
		       : is_series	  ? "series of sandbox snapshots"
					  : "sandbox snapshot",
		       name);
}

/* Claims a new name. Leaves *out NULL, and returns 0, if another node or command got there first. */
static int claim(struct node *node, const char *name, struct volume **out, struct err *err)
{
	AUTO_QUOTA_HOLD struct quota_hold hold = { node };
	struct volume *volume;
	struct attributes attrs;
	int rc = attributes_new(node, name, NULL, &attrs, err);

	if (rc == 0)
		rc = quota_hold(&hold, name, 0, err);
	if (rc == 0)
		rc = log_reserve(node->log, err);
	if (rc < 0 || volume_find(node, name))
		return rc;
	attrs.is_sandbox = true;
	volume = volume_incref(volume_new_empty(
		node, name, (struct volume_state){ OWNERSHIP_CLAIMING, LIFE_CREATING }, &attrs));
	volume->users = 1;
	rc = wait_for_claim(volume, err);
	volume_report(volume);
	if (rc == 0)
		*out = volume;
	else
		volume_done(volume);
	return rc == -EEXIST ? 0 : rc;
}

/*
 * The head's owner may be dead, and its sandbox must then be able to go on elsewhere. So a series is taken by
 * force, and a name that has never been durable is taken from the node that claimed it.
 */
static int take_from_store(struct node *node, const char *name, const struct sandbox_spec *spec,
			   struct volume **out, struct err *err)
{
	struct head head = { 0 };
	struct etag etag;
	int rc = membership_wait(node, err);

	if (rc == 0)
		rc = head_get(node->bucket, name, &head, &etag, err);
	if (rc < 0 || volume_find(node, name))
		return rc;
	if (head.state != HEAD_LIVE && sandbox_needs_a_series(spec))
		return series_check_terms(name, &(struct attributes){ 0 }, &spec->terms, err);
	if (head.state == HEAD_TOMBSTONE)
		return claim(node, name, out, err);
	if (head.state == HEAD_PENDING && head.attrs.is_sandbox) {
		COVER("a reservation was taken from another node");
		rc = head_remove(node->bucket, name, &head, &etag, err);
	} else if ((rc = sandbox_check_extensible(name, &head.attrs, spec, err)) == 0) {
		rc = volume_use(node, name, &(struct takeover){ true, true, head.epoch }, out, err);
	}
	return rc == -ESTALE || rc == -ENOENT ? 0 : rc;
}

int sandbox_open_head(struct node *node, const char *name, const struct sandbox_spec *spec,
		      struct volume **out, struct err *err)
{
	int rc = check_catalogue(node, 2 + spec->part_count, err);

	*out = NULL;
	for (int tries = 0; rc == 0 && !*out; tries++) {
		if (tries == OPEN_TRIES)
			return err_set(err, -EBUSY, "other nodes keep changing %s; try again", name);
		rc = volume_lookup(node, name, out, err);
		if (*out)
			volume_incref(*out)->users++;
		else if (rc == 0)
			rc = take_from_store(node, name, spec, out, err);
	}
	if (rc == 0)
		rc = wait_for_claim(*out, err);
	/* A series that is over a lowered quota goes on, since its sandbox could not be saved otherwise. */
	if (rc == 0 && spec->keep > series_writer_of(&(*out)->head.attrs).keep)
		rc = quota_check_snapshots(node, name, spec->keep, err);
	return rc < 0 ? rc : sandbox_check_extensible(name, &(*out)->head.attrs, spec, err);
}

struct attachment *sandbox_find_attachment(const struct node *node, const struct part_spec *spec)
{
	if (!spec->socket)
		return attachment_find(node->io, &spec->ref);
	list_each(attachment, &node->io->attachments, struct attachment, link) {
		if (strcmp(attachment->path, spec->socket) == 0 &&
		    tenant_owns(spec->tenant, attachment->name.volume))
			return attachment;
	}
	return NULL;
}

int sandbox_no_such_socket(const struct part_spec *spec, struct err *err)
{
	return err_set(err, -ENOENT, "this daemon serves no disk at %s", spec->socket);
}

int ops_sandbox_reserve(struct node *node, const char *name, const struct sandbox_spec *spec, struct err *err)
{
	AUTO_SNAPSHOT_LIST struct snapshot_list snapshots = { 0 };
	struct volume *volume = NULL;
	struct item item;
	int rc = 0;

	for (const struct part_spec *part = spec->parts; part < spec->parts + spec->part_count && rc == 0;
	     part++) {
		if (!sandbox_find_attachment(node, part))
			rc = part->socket ? sandbox_no_such_socket(part, err)
					  : ops_info(node, &part->ref, &item, err);
	}
	/* A head that the node holds already may have been taken from it. In an outage nobody can tell. */
	if (rc == 0 && sandbox_needs_a_series(spec) && volume_find(node, name) &&
	    !bucket_stats(node->bucket)->failing_since_ns)
		rc = series_check_stored(node, name, &spec->terms, err);
	if (rc == 0)
		rc = sandbox_open_head(node, name, spec, &volume, err);
	if (rc == 0)
		rc = snapshot_list_read(node, name, &snapshots, err);
	if (rc == 0) {
		volume->users += !volume->upkeep.reserved_until_ns;
		volume->upkeep.reserved_until_ns = loop_now_ns(node->loop) + RESERVATION_NS;
	}
	volume_done(volume);
	return rc;
}

void sandbox_end_reservation(struct volume *volume)
{
	if (volume->upkeep.reserved_until_ns) {
		volume->upkeep.reserved_until_ns = 0;
		volume_done(volume_incref(volume));
	}
}

/*
 * The snapshots of a writer that has lost its series are of a past that the sandbox no longer has. An
 * orphan's are kept, since the node lost those with its id, and no other copy of the sandbox need have
 * started.
 */
static bool is_worth_keeping(const struct volume *fenced)
{
	return snapshot_change_find(fenced, fenced->head.attrs.basis) &&
	       (!series_writer_of(&fenced->head.attrs).epoch || volume_is_orphan(fenced));
}

bool sandbox_tidy(struct volume *volume)
{
	bool is_fenced = volume_is_fenced(volume);

	if (is_fenced || volume->upkeep.reserved_until_ns <= loop_now_ns(volume->node->loop))
		sandbox_end_reservation(volume);
	if (!volume->active || volume->users || !log_try_reserve(volume->node->log) ||
	    !(attributes_are_reservation(&volume->head.attrs) || (is_fenced && !is_worth_keeping(volume))))
		return false;
	volume_start_removal(volume);
	return true;
}

void sandbox_recover(struct volume *volume)
{
	list_each(change, &volume->snapshot_changes, struct snapshot_change, link) {
		if (sandbox_record_number(change->snapshot.name) <=
		    sandbox_latest_number(&volume->head.attrs))
			continue;
		COVER("a crash tore a sandbox snapshot");
		log_reserve_without_deadline(volume->node->log);
		snapshot_change_drop(change);
	}
}
