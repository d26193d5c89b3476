/*
 * The new set is uploaded first, and the volume is acquired only if the set has changed. So the node owns the
 * volume for no longer than one commit of its head.
 */
#include "blkd/ops/hot_revision.h"

#include "blkd/layer/build.h"
#include "blkd/volume/hot_set.h"
#include "blkd/volume/membership.h"
#include "blkd/volume/orphans.h"

/* This and revise_volume return with room reserved in the log. */
static int revise_snapshot(struct volume *volume, const struct ref_name *ref, const struct source *source,
			   struct err *err)
{
	struct snapshot record;
	struct snapshot_change *change = NULL;
	bool is_durable;
	int rc;

	do {
		rc = volume_ready(volume, err);
		if (rc == 0)
			rc = volume_find_snapshot(volume, ref->snapshot, &record, &change, err);
	} while (rc == 0 && !log_try_reserve(volume->node->log));
	if (rc == -EAGAIN || (rc == 0 && !id_equal(record.id, source->id)))
		rc = no_such_ref(ref, err);
	if (rc == 0)
		rc = orphan_refuse(volume->node, source->layer, ref_text(ref).text, err);
	if (rc != 0)
		return rc;
	is_durable = !change || change->is_revision;
	record.hot = source->hot;
	change = snapshot_change_add(volume, &record, layer_incref(source->layer));
	change->is_revision = is_durable;
	/*
	 * The store may already have a record of this name. Setting `offered` makes a later removal delete
	 * that record too, rather than just drop this change.
	 */
	change->offered = true;
	return 0;
}

static int revise_volume(struct volume *volume, const struct ref_name *ref, const struct source *source,
			 struct err *err)
{
	int rc = volume_ready(volume, err);

	if (rc == 0 && !id_equal(volume->head.attrs.id, source->id))
		rc = no_such_ref(ref, err);
	if (rc == 0)
		volume->head.hot = source->hot;
	return rc;
}

static int record(const struct ref_name *ref, const struct source *source, const struct head *unchanged,
		  struct err *err)
{
	struct volume *volume;
	int rc = unchanged ? volume_use_unchanged(source->node, ref->volume, unchanged, &volume, err)
			   : volume_use(source->node, ref->volume, NULL, &volume, err);

	if (rc == 0)
		rc = (*ref->snapshot ? revise_snapshot : revise_volume)(volume, ref, source, err);
	if (rc == 0)
		volume_amend(volume);
	return volume_conclude(volume, rc, err);
}

int hot_revise(const struct ref_name *ref, struct source *source, const struct trace *trace,
	       const struct head *unchanged, struct err *err)
{
	struct node *node = source->node;
	struct hot_save save = { &node->layers, source->layer, source->key_id, hot_set_blocks_max(node) };
	struct hot_update update = { .before = source->hot, .after = source->hot };
	struct trace reads = *trace;
	struct pack_lease lease;
	int rc = membership_wait(node, err);

	if (rc == 0)
		rc = layer_publish(&node->layers, source->layer, err);
	/* No block of the REF is the guest's own write, so all may be copied into bundles. */
	reads.first_counter = UINT64_MAX;
	pack_lease_take(&node->layers.packs, &lease);
	if (rc == 0 && reads.runs.len)
		rc = hot_save(&save, &reads, &update.after, err);
	source->hot = update.after;
	if (rc == 0 && !root_equal(&update.before, &update.after))
		rc = record(ref, source, unchanged, err);
	if (rc == 0)
		hot_set_pass_to_forks(&update, node, source->id);
	pack_lease_end(&lease);
	return rc;
}
