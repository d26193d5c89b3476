/*
 * Reads a hot set as byte ranges, and extends the hot set of a sandbox snapshot's part.
 *
 * Guests read only a part's forks and never the part itself, so its hot set has to be extended with what a
 * fork has read. The new set is saved first, and the head is acquired only if the set has changed.
 */
#include "blkd/layer/build.h"
#include "blkd/ops/sandbox.h"
#include "blkd/volume/hot_set.h"
#include "blkd/volume/membership.h"
#include "blkd/volume/orphans.h"
#include "blkd/volume/source.h"

int ops_hot_ranges(struct node *node, const struct ref_name *ref, struct ranges *out, struct err *err)
{
	AUTO_SOURCE struct source source = { 0 };
	AUTO_HOT_SET struct hot_set set = { 0 };
	int rc = source_open(node, ref, SOURCE_UNPROTECTED, &source, err);

	if (rc == 0)
		rc = hot_set_load(node->layers.pages, &source.hot, &set, err);
	for (size_t i = 0; i < set.entries.len && rc == 0; i++) {
		struct range next = { set.entries.items[i].block * BLOCK_BYTES, BLOCK_BYTES };
		struct range *last = vec_last(&out->list);

		if (last && last->offset_bytes + last->len_bytes == next.offset_bytes)
			last->len_bytes += BLOCK_BYTES;
		else
			vec_push(&out->list, next);
	}
	return rc;
}

static int make_trace(struct node *node, const struct ranges *ranges, const char *from, struct trace *out,
		      struct err *err)
{
	const struct volume *fork = from ? volume_find(node, from) : NULL;

	if (from && !fork)
		return err_set(err, -ENOENT,
			       "this node does not hold %s, and so cannot tell what it has read", from);
	trace_open(out, &node->layers.packs, hot_set_blocks_max(node));
	for (size_t i = 0; fork && i < fork->trace.runs.len; i++)
		vec_push(&out->runs, fork->trace.runs.items[i]);
	for (const struct range *range = ranges->list.items;
	     range && range < ranges->list.items + ranges->list.len; range++) {
		/* One run of a trace holds less than 256 MiB, so long ranges are added in steps. */
		for (uint64_t done = 0; done < range->len_bytes && trace_is_open(out); done += 64 * MIB)
			trace_add(out, range->offset_bytes + done, MIN(range->len_bytes - done, 64 * MIB), 0);
	}
	return 0;
}

static int record_hot(struct node *node, const struct ref_name *part, const struct source *source,
		      struct err *err)
{
	struct volume *volume;
	struct snapshot record;
	struct snapshot_change *change;
	int rc = volume_use(node, part->volume, NULL, &volume, err);

	while (rc == 0) {
		rc = volume_ready(volume, err);
		if (rc == 0)
			rc = volume_find_snapshot(volume, part->snapshot, &record, &change, err);
		if (log_try_reserve(node->log))
			break;
	}
	if (rc == -EAGAIN || (rc == 0 && !id_equal(record.id, source->id)))
		rc = no_such_ref(part, err);
	if (rc == 0)
		rc = orphan_refuse(node, source->layer, ref_text(part).text, err);
	if (rc == 0) {
		record.hot = source->hot;
		/*
		 * The store may already have a record of this name. Setting `offered` makes a later removal
		 * delete that record too, rather than just drop this change.
		 */
		snapshot_change_add(volume, &record, layer_incref(source->layer))->offered = true;
		volume_amend(volume);
	}
	return volume_conclude(volume, rc, err);
}

int ops_hot_extend(struct node *node, const struct ref_name *part, const struct ranges *ranges,
		   const char *from, struct err *err)
{
	AUTO_SOURCE struct source source = { 0 };
	struct trace trace = { 0 };
	struct pack_lease lease;
	struct map_root before;
	struct item item;
	int rc = make_trace(node, ranges, from, &trace, err);

	if (rc == 0)
		rc = ops_info(node, part, &item, err);
	if (rc == 0 && item.kind != KIND_PART)
		rc = err_set(err, -EINVAL,
			     "%s is not a part of a sandbox snapshot; other disks record their own hot sets",
			     ref_text(part).text);
	if (rc == 0)
		rc = source_open(node, &item.name, SOURCE_PROTECTED, &source, err);
	if (rc == 0)
		rc = membership_wait(node, err);
	if (rc == 0)
		rc = layer_publish(&node->layers, source.layer, err);
	before = source.hot;
	/* No block counts as the guest's own write, so all may be copied into bundles. */
	trace.first_counter = UINT64_MAX;
	pack_lease_take(&node->layers.packs, &lease);
	if (rc == 0 && trace.runs.len)
		rc = hot_save(&(struct hot_save){ &node->layers, source.layer, source.key_id,
						  hot_set_blocks_max(node) },
			      &trace, &source.hot, err);
	if (rc == 0 && !root_equal(&before, &source.hot))
		rc = record_hot(node, &item.name, &source, err);
	pack_lease_end(&lease);
	free(trace.runs.items);
	return rc;
}
