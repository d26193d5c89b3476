/*
 * `gc`: runs the collector. It runs it again after removing expired volumes, and while that helps a full
 * store.
 */
#include "base/diag.h"
#include "base/units.h"
#include "blkd/gc/collect.h"
#include "blkd/gc/reserve.h"
#include "blkd/io/attachment.h"
#include "blkd/ops/expiry.h"
#include "blkd/ops/forget.h"
#include "blkd/ops/gc_context.h"
#include "blkd/ops/ops.h"
#include "blkd/ops/remove.h"
#include "blkd/volume/own_record.h"
#include "blkd/volume/sweep.h"

enum {
	/*
	 * In a full store, each run that compacts leaves the next at least a third more room. But writers may
	 * take that room, so the runs need a bound.
	 */
	RUNS_MAX = 16,
	EXPIRIES_AT_ONCE = 64 /* in parallel, to overlap their round trips to the store */
};

struct expiry {
	struct node *node;
	const struct collection *collection;
	uint64_t removed;
};

static bool has_expired(const struct node *node, const struct head *head)
{
	uint64_t expires_unix_ns = head->attrs.settings.expires_unix_ns;

	return head->state == HEAD_LIVE && !head->owner_id && expires_unix_ns &&
	       expires_unix_ns <= loop_wall_ns(node->loop);
}

/* The collector read this head a while ago. It may have been extended or taken since, and is then left. */
static int remove_if_expired(void *arg, size_t index, struct err *err)
{
	struct expiry *expiry = arg;
	struct node *node = expiry->node;
	const struct ref_name *name = &expiry->collection->expired.items[index];
	struct head head, before;
	struct etag etag;
	int rc = head_get(node->bucket, name->volume, &head, &etag, err);

	if (rc < 0 || !has_expired(node, &head) || attachment_find_unowned(node->io, name->volume))
		return rc == -ETIMEDOUT || rc == -ECANCELED ? rc : 0;
	before = head;
	rc = expiry->collection->dry_run ? 0 : remove_head(node, name->volume, &head, &etag, err);
	if (rc < 0 && rc != -ESTALE)
		diag_warn("cannot remove the expired volume %s: %s", name->volume, err->text);
	if (rc == 0 && !expiry->collection->dry_run)
		expiry_report(node, name->volume, before.snapshot_count,
			      before.attrs.settings.expires_unix_ns);
	expiry->removed += rc == 0;
	return 0;
}

static uint64_t remove_expired(struct node *node, const struct collection *collection)
{
	struct expiry expiry = { node, collection };
	struct err err;

	fiber_each(collection->expired.len, EXPIRIES_AT_ONCE, remove_if_expired, &expiry, &err);
	return expiry.removed;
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

/* Each pass lists as many expired volumes as it has memory for, and frees what the pass before removed. */
static int collect_and_expire(struct node *node, struct collection *collection, uint64_t *expired,
			      struct err *err)
{
	int rc = collect_making_room(node, collection, err);
	bool has_more = true;

	while (has_more && (rc == 0 || rc == -ENOSPC)) {
		uint64_t removed = remove_expired(node, collection);

		*expired += removed + (collection->dry_run ? collection->unlisted_expired : 0);
		if (!removed || collection->dry_run)
			break;
		has_more = collection->unlisted_expired > 0;
		sweep_wait(node, NULL);
		rc = collect_making_room(node, collection, err);
	}
	return rc;
}

/*
 * The space has been freed by now, so a failure here is only a warning. Names stay without one while a node
 * of the first release is active.
 */
static void delete_dead_names(struct node *node, struct collection *collection)
{
	bool was_background = fiber_set_background(true);
	struct err err;
	int rc;

	*collection->progress = (struct progress){ .phase = "deleting names" };
	rc = sweep_tombstones(node, &collection->tombstones, &err);
	if (rc == 0)
		rc = forget_retired_nodes(node, collection->grace_ns, &err);
	fiber_set_background(was_background);
	if (rc < 0 && rc != -EPROTO)
		warnings_add(collection->warnings, "cannot delete the names of removed volumes and nodes: %s",
			     err.text);
}

int ops_gc(struct node *node, uint64_t grace_ns, bool dry_run, struct gc_report *out,
	   struct progress *progress, struct err *err)
{
	struct progress unwatched;
	struct collection collection = { grace_ns, dry_run, progress ? progress : &unwatched,
					 &out->warnings };
	uint64_t now_ns = loop_wall_ns(node->loop);
	int rc;

	*out = (struct gc_report){ 0 };
	collection.tombstones.before_unix_ns = grace_ns ? now_ns - MIN(now_ns, grace_ns) : UINT64_MAX;
	rc = collect_and_expire(node, &collection, &out->expired_volumes, err);
	if (rc == 0 && !dry_run && !collection.is_short_of_room)
		delete_dead_names(node, &collection);
	out->packs = collection.packs;
	out->stored_bytes = collection.stored_bytes;
	out->live_bytes = collection.live_bytes;
	out->deleted_packs = collection.deleted_packs;
	out->compacted_packs = collection.compacted_packs;
	out->freed_bytes = collection.freed_bytes;
	free(collection.expired.items);
	if (rc < 0 || dry_run)
		return rc;
	own_record_settle(node, true);
	restore_reserve(node, &collection);
	return 0;
}
