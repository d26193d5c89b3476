/*
 * `fork`. A fork costs two catalogue records: one for its active layer and one for the volume. It waits for
 * the store only to claim a name that might be taken: one that the caller chose, or that comes from a request
 * id.
 */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "blkd/ops/cordon.h"
#include "blkd/ops/new_volume.h"
#include "blkd/ops/ops.h"
#include "blkd/ops/rescue.h"
#include "blkd/volume/membership.h"
#include "blkd/volume/quota.h"
#include "blkd/volume/source.h"

enum {
	FORKS_PER_TURN = 64 /* between yields, so that a large batch does not hold up guests */
};

/* The forks of one command. */
struct fork_batch {
	struct node *node;
	const struct fork_options *options;
	struct source source;
	struct attributes attrs;
	struct quota_hold hold;
	bool claims;	      /* the store has to accept the names first */
	struct volume **made; /* NULL for a fork that an earlier call with this request id made */
};

static int compare_names(const void *a, const void *b)
{
	return strcmp(*(const char *const *)a, *(const char *const *)b);
}

static int check_distinct(const struct fork_options *options, struct err *err)
{
	AUTO_FREE const char **sorted = mem_zalloc(options->count, sizeof(*sorted));

	for (size_t i = 0; i < options->count; i++)
		sorted[i] = options->names[i];
	qsort(sorted, options->count, sizeof(*sorted), compare_names);
	for (size_t i = 1; i < options->count; i++) {
		if (strcmp(sorted[i - 1], sorted[i]) == 0)
			return err_set(err, -EINVAL, "%s is named twice", sorted[i]);
	}
	return 0;
}

/*
 * A name is the parent's, plus a dash and 16 hex digits. If the parent's name ends in such a suffix, that is
 * replaced, so names do not grow with depth. The same request id gives the same names. A tenant's prefix goes
 * in front of a name that would lack it.
 */
static int generate_names(const struct fork_batch *batch, const char *parent, struct err *err)
{
	uint64_t seed = batch->attrs.request ? batch->attrs.request : loop_random_u64(batch->node->loop);
	size_t len = name_is_generated(parent) ? (size_t)(strrchr(parent, '-') - parent) : strlen(parent);
	const struct tenant *tenant = batch->options->tenant;
	char stem[40 + sizeof("-")];

	snprintf(stem, sizeof(stem), "%.*s-", (int)MIN(len, 40), parent);
	if (tenant_owns(tenant, stem) && tenants_gain_sight(batch->node->config.tenants, parent, stem))
		return err_set(err, -EINVAL,
			       "a generated name would begin with %s, and so be open to a tenant that cannot "
			       "read %s; "
			       "name the fork yourself, or start from a copy with another name",
			       stem, parent);
	for (size_t i = 0; i < batch->options->count; i++)
		snprintf(batch->options->names[i], NAME_SIZE, "%s%s%016" PRIx64,
			 tenant_owns(tenant, stem) ? "" : tenant->prefix.text, stem, hash_u64(seed + i));
	return 0;
}

static int make_one(struct fork_batch *batch, size_t index, struct err *err)
{
	const char *name = batch->options->names[index];
	struct node *node = batch->node;
	struct volume_state state = { batch->claims ? OWNERSHIP_CLAIMING : OWNERSHIP_UNCLAIMED,
				      LIFE_CREATING };
	struct volume *volume;
	int rc = 0;

	do {
		/*
		 * Do not wait for a fork that another command is creating: that command may be waiting for
		 * one of ours.
		 */
		volume = volume_find(node, name);
		if (!volume || volume->state.life != LIFE_CREATING ||
		    (batch->attrs.request && volume->head.attrs.request == batch->attrs.request))
			rc = volume_lookup(node, name, &volume, err);
		if (volume && batch->attrs.request && volume->head.attrs.request == batch->attrs.request)
			return 0;
		if (volume)
			return err_set(err, -EEXIST, "the volume %s exists already", name);
		if (rc == 0)
			rc = log_reserve(node->log, err);
	} while (rc == 0 && volume_find(node, name));
	if (rc == 0)
		rc = membership_check(node, err);
	if (rc == 0 && layer_is_orphan(node, batch->source.layer))
		rc = err_set(err, -ESTALE, "this node lost its id during the command; try again");
	if (rc < 0)
		return rc;
	volume = batch->made[index] = volume_incref(volume_new_pending(node, name, state, &batch->attrs));
	volume->head.attrs.id = id_in_lineage(node_new_id(node), batch->source.lineage);
	volume->head.attrs.settings.key_id = tenant_key_id(node, name) ?: batch->attrs.settings.key_id;
	volume->head.hot = batch->source.hot;
	volume->ephemeral = batch->options->ephemeral;
	if (batch->source.is_unconfirmed)
		volume_want(volume, WANT_SOURCE_CONFIRMED);
	volume_changed(volume);
	volume_set_active(volume, batch->source.layer);
	return 0;
}

static int make_all(struct fork_batch *batch, struct err *err)
{
	int rc = 0;

	for (size_t i = 0; i < batch->options->count && rc == 0; i++) {
		rc = make_one(batch, i, err);
		if ((i + 1) % FORKS_PER_TURN == 0)
			fiber_yield();
	}
	if (rc == 0)
		rc = log_sync(batch->node->log, err);
	for (size_t i = 0; i < batch->options->count && rc == 0; i++) {
		rc = batch->made[i] ? wait_for_claim(batch->made[i], err) : 0;
		rc = rc == -EALREADY ? 0 : rc;
	}
	return rc;
}

/* Makes all the forks visible, or after a failure removes them all. */
static void finish_all(struct fork_batch *batch, bool succeeded)
{
	for (size_t i = 0; i < batch->options->count; i++) {
		struct volume *volume = batch->made[i];

		if (volume && !succeeded) {
			log_reserve_without_deadline(batch->node->log);
			volume_start_removal(volume);
		} else if (volume) {
			volume_report(volume);
			if (batch->options->wait)
				volume_want(volume, WANT_COMMIT);
			committer_review(volume);
		}
		volume_decref(volume);
	}
}

/* An ephemeral fork gets no schedule, because its first snapshot would send it to the store. */
static void inherit(const struct fork_batch *batch, struct settings *settings)
{
	disk_policy_apply(&batch->source.policy, settings);
	if (batch->options->ephemeral)
		settings->snapshot_every_ns = 0;
	if (!*settings->labels)
		STR_SET(settings->labels, batch->source.labels);
}

static int prepare(struct fork_batch *batch, const struct ref_name *source, struct err *err)
{
	const struct fork_options *options = batch->options;
	struct attributes *attrs = &batch->attrs;
	bool is_named = *options->names[0];
	int rc = is_named ? check_distinct(options, err) : 0;

	batch->claims = !options->ephemeral && (is_named || options->request_id);
	if (rc == 0)
		rc = cordon_check(batch->node, err);
	if (rc == 0)
		rc = check_catalogue(batch->node, options->count, err);
	if (rc == 0)
		rc = (batch->claims ? source_open : source_open_template)(
			batch->node, source, SOURCE_PROTECTED, &batch->source, err);
	if (rc == 0 && options->source_id && !id_equal(*options->source_id, batch->source.id))
		rc = no_such_ref(source, err);
	if (rc == 0)
		rc = orphan_rescue(&batch->source, ref_text(source).text, err);
	if (rc == 0)
		rc = attributes_new(batch->node, "",
				    &(struct settings){ batch->source.durability, batch->source.key_id,
							options->expires_unix_ns },
				    attrs, err);
	if (rc < 0)
		return rc;
	attrs->settings.no_dedup = batch->source.no_dedup;
	attrs->parent_id = batch->source.id;
	attrs->size_bytes = batch->source.size_bytes;
	STR_SET(attrs->parent, ref_text(source).text);
	STR_SET(attrs->settings.labels, options->labels ? options->labels : "");
	if (options->inherits)
		inherit(batch, &attrs->settings);
	if (options->request_id)
		attrs->request = (hash_str(options->request_id) ^ hash_u64(hash_str(attrs->parent))) | 1;
	if (!is_named && (rc = generate_names(batch, source->volume, err)) < 0)
		return rc;
	batch->hold = (struct quota_hold){ batch->node, options->ephemeral, .is_urgent = !batch->claims };
	return quota_hold_many(&batch->hold, options->names, options->count, attrs->size_bytes, err);
}

int ops_fork(struct node *node, const struct ref_name *source, const struct fork_options *options,
	     struct err *err)
{
	struct fork_batch batch = { .node = node, .options = options };
	int rc;

	if (options->count == 0 || options->count > FORKS_MAX)
		return err_set(err, -EINVAL, "from 1 to %d forks can be made at once", FORKS_MAX);
	batch.made = mem_zalloc(options->count, sizeof(*batch.made));
	rc = prepare(&batch, source, err);
	if (rc == 0)
		rc = make_all(&batch, err);
	source_close(&batch.source);
	quota_release(&batch.hold);
	finish_all(&batch, rc == 0);
	free(batch.made);
	for (size_t i = 0; i < options->count && rc == 0 && options->wait; i++) {
		struct volume *volume = volume_find(node, options->names[i]);

		rc = volume ? volume_wait_durable(volume, err) : ops_checkpoint(node, options->names[i], err);
	}
	return rc;
}
