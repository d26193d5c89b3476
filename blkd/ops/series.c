/*
 * A change of the writer is an ordinary commit: the node acquires the head, checks it, amends it and waits
 * for the store. The check that counts is the one after the acquisition, with no wait before the amendment.
 * If another node takes the head before the commit lands, this node is fenced, and the command starts over.
 */
#include "blkd/ops/series.h"

#include <inttypes.h>
#include <string.h>

#include "base/check.h"
#include "blkd/ops/cordon.h"
#include "blkd/ops/describe.h"
#include "blkd/ops/sandbox_internal.h"
#include "blkd/schema/heads.h"
#include "blkd/volume/lookup.h"

enum {
	CHANGE_TRIES = 20 /* each lost race for the head costs one */
};

struct change {
	struct node *node;
	const char *name;
	const struct series_terms *terms;
	bool is_claim;
	enum series_claim kind;
};

static int check_latest(const char *name, const struct attributes *attrs, const struct series_terms *terms,
			struct err *err)
{
	if (mem_is_zero(&terms->if_latest, sizeof(struct id)) || id_equal(terms->if_latest, attrs->basis_id))
		return 0;
	return err_set(err, -EIDRM, "another machine has added to the series %s", name);
}

int series_check_terms(const char *name, const struct attributes *attrs, const struct series_terms *terms,
		       struct err *err)
{
	struct series_writer writer = series_writer_of(attrs);

	if (series_terms_need_a_series(terms) && !writer.keep)
		return err_set(err, -EIDRM, "the series %s has been removed", name);
	if (writer.epoch && !*terms->writer)
		return err_set(
			err, -EIDRM,
			"the series %s belongs to the sandbox of that name, and no other machine can add "
			"to it; choose another name",
			name);
	if (strcmp(writer.id, terms->writer) != 0) {
		COVER("a superseded writer was refused");
		return err_set(err, -EIDRM, "a later copy of %s has started, at epoch %" PRIu64, name,
			       writer.epoch);
	}
	if (writer.state == SERIES_STOPPED && terms->state != SERIES_STOPPED)
		return err_set(err, -EIDRM, "this copy of %s has stopped", name);
	return check_latest(name, attrs, terms, err);
}

static bool has_lost(const struct volume *volume, const struct head *stored)
{
	return volume->state.ownership == OWNERSHIP_OWNED && volume->head.state == HEAD_LIVE &&
	       (stored->epoch > volume->head.epoch || !id_equal(stored->attrs.id, volume->head.attrs.id));
}

/*
 * Reads the store's head, with this node's unsent changes on top if it is the owner. A head with no snapshot
 * that this node could fork comes back with no attributes.
 */
static int read_head(struct node *node, const char *name, struct head *out, struct err *err)
{
	int rc = head_get(node->bucket, name, out, NULL, err);
	struct volume *volume = volume_find_shown(node, name);

	if (rc < 0)
		return rc;
	if (volume && out->owner_id == node->id && out->epoch == volume->head.epoch &&
	    id_equal(out->attrs.id, volume->head.attrs.id))
		out->attrs = volume->head.attrs;
	else if (out->state == HEAD_TOMBSTONE || (out->state == HEAD_PENDING && out->attrs.is_sandbox))
		out->attrs = (struct attributes){ .id = out->attrs.id, .is_sandbox = true };
	/* The committer finds that out too, and fences the volume. Other commands then stop seeing it. */
	if (volume && has_lost(volume, out)) {
		struct err ignored;

		COVER("reading a series showed that the node had lost it");
		volume_wait_durable(volume, &ignored);
	}
	return 0;
}

int series_check_stored(struct node *node, const char *name, const struct series_terms *terms,
			struct err *err)
{
	struct head head;
	int rc = read_head(node, name, &head, err);

	return rc < 0 ? rc : series_check_terms(name, &head.attrs, terms, err);
}

static int check_is_series(const char *name, const struct attributes *attrs, struct err *err)
{
	if (attributes_are_reservation(attrs))
		return err_set(err, -ENOENT, "there is no series of sandbox snapshots called %s", name);
	if (!series_writer_of(attrs).keep)
		return err_set(err, -EINVAL, "%s is a %s, not a series; choose another name", name,
			       attrs->is_sandbox ? "single sandbox snapshot" : "disk");
	return 0;
}

static struct series_status describe(const struct node *node, const struct attributes *attrs)
{
	struct series_status status = { series_writer_of(attrs), sandbox_latest_number(attrs),
					attrs->basis_id };

	status.is_incoming = strcmp(status.writer.to, node->config.name) == 0;
	return status;
}

int ops_series_status(struct node *node, const char *name, struct series_status *out, struct err *err)
{
	struct head head;
	int rc = read_head(node, name, &head, err);

	if (rc < 0)
		return rc;
	*out = describe(node, &head.attrs);
	out->is_busy = head.owner_id || volume_find(node, name);
	return check_is_series(name, &head.attrs, err);
}

/* What the node that a sandbox is moving to may do depends on the step that the writer has reached. */
static int check_successor(const struct change *change, const struct attributes *attrs,
			   enum series_state expected, struct err *err)
{
	struct series_status status = describe(change->node, attrs);

	if ((status.is_incoming && status.writer.state == expected) || PLANTED("claim after a take-back"))
		return check_latest(change->name, attrs, change->terms, err);
	COVER("a successor came too late");
	return err_set(err, -EIDRM, "%s is not %s to node %s; its move may have been cancelled", change->name,
		       series_state_names[expected], change->node->config.name);
}

static bool is_by_writer(const struct change *change, const struct attributes *attrs)
{
	return *change->terms->writer && strcmp(series_writer_of(attrs).id, change->terms->writer) == 0;
}

static int check_claim(const struct change *change, const struct attributes *attrs, struct err *err)
{
	struct series_writer writer = series_writer_of(attrs);
	int rc = check_is_series(change->name, attrs, err);

	if (rc < 0 || is_by_writer(change, attrs))
		return rc;
	if (change->terms->has_if_writer && strcmp(writer.id, change->terms->if_writer) != 0) {
		COVER("a claim found another writer than it expected");
		return err_set(err, -EIDRM, "another copy of %s has started meanwhile, at epoch %" PRIu64,
			       change->name, writer.epoch);
	}
	if (change->kind == CLAIM_INCOMING)
		return check_successor(change, attrs, SERIES_OFFERED, err);
	if (change->kind == CLAIM_IDLE && writer.state == SERIES_OFFERED)
		return err_set(err, -EBUSY, "%s is being handed to node %s", change->name, writer.to);
	return check_latest(change->name, attrs, change->terms, err);
}

static int check_change(const struct change *change, const struct attributes *attrs, struct err *err)
{
	if (change->is_claim)
		return check_claim(change, attrs, err);
	if (change->terms->state == SERIES_READY)
		return check_successor(change, attrs, SERIES_MOVING, err);
	if (change->terms->state == SERIES_DECLINED)
		return check_successor(change, attrs, SERIES_OFFERED, err);
	return series_check_terms(change->name, attrs, change->terms, err);
}

static void apply(const struct change *change, struct volume *volume)
{
	struct attributes *attrs = &volume->head.attrs;
	struct series_writer writer = series_writer_of(attrs);

	if (change->is_claim && !is_by_writer(change, attrs)) {
		writer.epoch++;
		STR_SET(writer.id, change->terms->writer);
	}
	writer.state = change->is_claim ? SERIES_RUNNING : change->terms->state;
	if (writer.state == SERIES_RUNNING && change->kind != CLAIM_INCOMING)
		*writer.to = '\0';
	series_writer_put(attrs, &writer);
	volume_amend(volume);
	sandbox_end_reservation(volume);
}

/* Only the writer and a forced claim take the head from a node that is working on it. */
static int acquire(const struct change *change, struct volume **out, struct err *err)
{
	struct node *node = change->node;
	struct head head;
	bool force;
	int rc = read_head(node, change->name, &head, err);

	if (rc == 0)
		rc = check_change(change, &head.attrs, err);
	/* The claim would end the sandbox's running copy, for one whose disks this node then refuses. */
	if (rc == 0 && change->is_claim && change->kind != CLAIM_INCOMING &&
	    !is_by_writer(change, &head.attrs))
		rc = cordon_check(node, err);
	if (rc < 0)
		return rc;
	force = is_by_writer(change, &head.attrs) || (change->is_claim && change->kind == CLAIM_FORCED);
	if (!force && (head.owner_id || volume_find(node, change->name)))
		return err_set(err, -EBUSY, "a snapshot of %s is being taken or uploaded; try again",
			       change->name);
	rc = volume_use(node, change->name, &(struct takeover){ force, true, head.epoch }, out, err);
	return rc == -ENOENT ? err_set(err, -ESTALE, "%s was removed meanwhile", change->name) : rc;
}

static int try_change(const struct change *change, struct series_status *out, struct err *err)
{
	struct volume *volume = NULL;
	int rc = acquire(change, &volume, err);

	if (rc < 0)
		return rc;
	rc = volume_ready(volume, err);
	if (rc == 0)
		rc = check_change(change, &volume->head.attrs, err);
	if (rc == 0) {
		apply(change, volume);
		*out = describe(change->node, &volume->head.attrs);
		rc = log_sync(change->node->log, err);
	}
	volume_done(volume_incref(volume));
	if (rc == 0 && !PLANTED("claim that is only local"))
		rc = volume_wait_durable(volume, err);
	volume_decref(volume);
	return rc;
}

static int make_change(const struct change *change, struct series_status *out, struct err *err)
{
	for (int tries = 0; tries < CHANGE_TRIES; tries++) {
		int rc = try_change(change, out, err);

		if (rc != -ESTALE)
			return rc;
		COVER("a change of a series' writer lost the head");
	}
	return err_set(err, -EBUSY, "other nodes keep changing %s; try again", change->name);
}

int ops_series_claim(struct node *node, const char *name, const struct series_terms *terms,
		     enum series_claim kind, struct series_status *out, struct err *err)
{
	return make_change(&(struct change){ node, name, terms, true, kind }, out, err);
}

int ops_series_set_state(struct node *node, const char *name, const struct series_terms *terms,
			 struct series_status *out, struct err *err)
{
	return make_change(&(struct change){ node, name, terms }, out, err);
}
