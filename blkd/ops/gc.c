/*
 * `gc`: runs the collector. It runs it again after removing expired volumes, and while that helps a full
 * store.
 */
#include "base/diag.h"
#include "base/units.h"
#include "blkd/gc/collect.h"
#include "blkd/gc/reserve.h"
#include "blkd/ops/expiry.h"
#include "blkd/ops/gc_context.h"
#include "blkd/ops/ops.h"
#include "blkd/volume/own_record.h"

enum {
	/*
	 * In a full store, each run that compacts leaves the next at least a third more room. But writers may
	 * take that room, so the runs need a bound.
	 */
	RUNS_MAX = 16
};

static uint64_t remove_expired(struct node *node, const struct collection *collection)
{
	uint64_t removed = 0;
	struct item item;
	struct err err;

	for (size_t i = 0; i < collection->expired.len; i++) {
		const struct ref_name *name = &collection->expired.items[i];

		/* The collector read this head a while ago, and the expiry may have been extended since. */
		if (ops_info(node, name, &item, &err) < 0 || !item.settings.expires_unix_ns ||
		    item.settings.expires_unix_ns > loop_wall_ns(node->loop))
			continue;
		if (!collection->dry_run && ops_remove(node, name, 1, false, true, &err) < 0) {
			diag_warn("cannot remove the expired volume %s: %s", name->volume, err.text);
			continue;
		}
		if (!collection->dry_run)
			expiry_log(name->volume, item.snapshot_count, item.settings.expires_unix_ns);
		removed++;
	}
	return removed;
}

static int collect_once(struct node *node, const struct gc_context *gc, struct collection *collection,
			struct err *err)
{
	/*
	 * This waits until the node may write to the store. It also writes the node's own record, so that the
	 * collector does not keep garbage for the sake of an outdated one.
	 */
	int rc = collection->dry_run ? 0 : own_record_clear_takeovers(node, err);

	return rc < 0 ? rc : collect(gc, collection, err);
}

/* Says why a full store stays full, and what would help. */
static int explain_fullness(const struct collection *collection, struct err *err)
{
	const struct leftovers *left = &collection->left;
	AUTO_BUF struct buf text = { 0 };

	buf_printf(&text, "the store is full, or has not yet counted what was freed");
	if (left->young_bytes)
		buf_printf(&text, "; %s of garbage is recent, and `blkctl gc --grace 0` frees it",
			   size_text(left->young_bytes).text);
	if (left->recent_bytes)
		buf_printf(&text,
			   "; %s may be uploads in progress until their node, such as %s, has room to write "
			   "its record",
			   size_text(left->recent_bytes).text, left->recent_node);
	if (left->uncompacted_bytes)
		buf_printf(&text,
			   "; %s of garbage shares packs with live data, and freeing it takes some room",
			   size_text(left->uncompacted_bytes).text);
	return err_set(err, -ENOSPC, "%s; add space or raise its quota, or remove volumes, and run gc again",
		       (char *)text.data);
}

static uint64_t removed_packs(const struct collection *collection)
{
	return collection->deleted_packs + collection->compacted_packs;
}

/*
 * In a full store, each run makes room for the next to do more. A lack of room is an error only if no run
 * freed anything.
 */
static int collect_making_room(struct node *node, struct collection *collection, struct err *err)
{
	const struct gc_context gc = gc_context_of(node);
	bool may_do_more = true;
	int rc = 0;

	for (int runs = 0; runs < RUNS_MAX && may_do_more; runs++) {
		uint64_t removed_before = removed_packs(collection);

		rc = collect_once(node, &gc, collection, err);
		if (rc != -ENOSPC && (rc < 0 || !collection->lacked_room))
			return rc;
		/*
		 * After the first run that lacks room, delete the reserve object to make some, and compact in
		 * small steps.
		 */
		may_do_more = !collection->is_short_of_room &&
			      (reserve_object_delete(node->bucket, node->config.store_url) || rc == 0);
		collection->is_short_of_room = true;
		if (rc == -ENOSPC)
			rc = collect_without_writing(&gc, collection, err);
		if (rc < 0 && rc != -EAGAIN)
			return rc;
		may_do_more |= rc == -EAGAIN || removed_packs(collection) > removed_before;
	}
	if (rc == 0)
		rc = explain_fullness(collection, err);
	if (!removed_packs(collection))
		return rc;
	warnings_add(collection->warnings, "%s", err->text);
	return 0;
}

/*
 * The reserve object is written again only once enough has been freed, because until then `rm` needs its
 * room.
 */
static void restore_reserve(struct node *node, struct collection *collection)
{
	if (!collection->is_short_of_room || collection->freed_bytes > RESERVE_OBJECT_BYTES)
		reserve_object_ensure(node->bucket, node->config.store_url);
	else if (!collection->warnings->count)
		warnings_add(collection->warnings,
			     "the store is nearly full, and held little garbage; add space or raise its "
			     "quota, or remove volumes and run gc again");
}

int ops_gc(struct node *node, uint64_t grace_ns, bool dry_run, struct gc_report *out,
	   struct progress *progress, struct err *err)
{
	struct progress unwatched;
	struct collection collection = { grace_ns, dry_run, progress ? progress : &unwatched,
					 &out->warnings };
	int rc;

	*out = (struct gc_report){ 0 };
	rc = collect_making_room(node, &collection, err);
	if (rc == 0 || rc == -ENOSPC)
		out->expired_volumes = remove_expired(node, &collection);
	if (out->expired_volumes && !dry_run)
		rc = collect_making_room(node, &collection, err);
	out->packs = collection.packs;
	out->stored_bytes = collection.stored_bytes;
	out->live_bytes = collection.live_bytes;
	out->deleted_packs = collection.deleted_packs;
	out->compacted_packs = collection.compacted_packs;
	out->freed_bytes = collection.freed_bytes;
	free(collection.expired.items);
	free(collection.nodes_with_packs.items);
	if (rc < 0 || dry_run)
		return rc;
	own_record_settle(node, true);
	restore_reserve(node, &collection);
	return 0;
}
