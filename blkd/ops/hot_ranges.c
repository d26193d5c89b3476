/* Reads a hot set as byte ranges, and adds ranges to one. */
#include "blkd/ops/hot_ranges.h"

#include "blkd/ops/hot_revision.h"
#include "blkd/volume/hot_set.h"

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

static int make_trace(struct node *node, const struct hot_addition *addition, struct trace *out,
		      struct err *err)
{
	const struct ranges *ranges = &addition->ranges;
	const char *from = addition->from;
	const struct volume *fork = from ? volume_find(node, from) : NULL;

	if (from && !fork)
		return err_set(err, -ENOENT,
			       "this node does not hold %s, and so cannot tell what it has read", from);
	trace_open(out, &node->layers.packs, hot_set_blocks_max(node));
	out->is_guess = addition->is_guess;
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

static int check_kind(const struct item *item, bool is_guess, struct err *err)
{
	if (item->kind != KIND_PART && !is_guess)
		return err_set(
			err, -EINVAL,
			"%s is not a part of a sandbox snapshot; other disks record their own hot sets, "
			"and take only a guess",
			ref_text(&item->name).text);
	if (item->kind == KIND_VOLUME && item->state == ITEM_ATTACHED)
		return err_set(err, -EBUSY, "%s is attached, and is recording its own hot set",
			       item->name.volume);
	return 0;
}

int ops_hot_extend(struct node *node, const struct ref_name *ref, const struct hot_addition *addition,
		   struct err *err)
{
	AUTO_SOURCE struct source source = { 0 };
	struct trace trace = { 0 };
	struct item item;
	int rc = make_trace(node, addition, &trace, err);

	if (rc == 0)
		rc = ops_info(node, ref, &item, err);
	if (rc == 0)
		rc = check_kind(&item, addition->is_guess, err);
	if (rc == 0)
		rc = source_open(node, &item.name, SOURCE_PROTECTED, &source, err);
	if (rc == 0)
		rc = hot_revise(&item.name, &source, &trace, NULL, err);
	free(trace.runs.items);
	return rc;
}
