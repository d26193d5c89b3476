/*
 * The order of the steps is the protocol: take the collector's record; read the takeover roots, and the
 * nodes' watermarks and GC roots; list the packs; read the heads; read both kinds of root again; mark; check
 * that no other collector has started; compact, and check again; delete. A failure before the last step ends
 * the run with nothing deleted.
 *
 * A run that cannot write cannot take the record. It reads all heads and records twice instead, and goes on
 * only if none has changed.
 */
#include "blkd/gc/collect.h"

#include <string.h>

#include "base/check.h"
#include "blkd/gc/compact.h"
#include "blkd/gc/roots.h"
#include "blkd/schema/collector_record.h"

#define HEARTBEAT_NS (5 * NS_PER_S)    /* some stores take only one write to a key each second */
#define CLOCK_SKEW_NS (900 * NS_PER_S) /* the most that S3 allows between its clock and a client's */
enum {
	CALLS_AT_ONCE = 32, /* hides the store's latency, and leaves most of its slots to guests */
	VICTIMS_AT_ONCE =
		2048 /* packs compacted as one batch, which bounds the memory for their frames' lists */
};

struct run {
	const struct gc_context *gc;
	struct collection *collection;
	struct collector collector;
	uint64_t heartbeat_due_ns;
	struct roots roots;
	struct inventory inventory;
	VEC(struct stored_pack *) victims; /* the packs to compact */
	VEC(struct object_key) garbage;	   /* the objects to delete */
};

static void phase(struct run *run, const char *name, uint64_t total)
{
	*run->collection->progress = (struct progress){ .phase = name, .total = total };
}

static int overtaken(struct err *err)
{
	return err_set(err, -ESTALE, "another collector has started, and takes over from this one");
}

static int swap_collector(struct run *run, bool running, struct err *err)
{
	int rc;

	run->collector.running = running;
	rc = run->collection->dry_run ? 0 : collector_swap(run->gc->bucket, &run->collector, err);
	return rc == -ESTALE ? overtaken(err) : rc;
}

/*
 * Rewrites the collector's record now and then, to show other nodes' schedules that this run is making
 * progress. A run that was overtaken stops doing so, and fails at its next step that writes the record.
 */
static void send_heartbeat(struct marks *marks)
{
	struct run *run = container_of(marks, struct run, roots.marks);

	if (loop_now_ns(fiber_loop()) < run->heartbeat_due_ns)
		return;
	run->heartbeat_due_ns = UINT64_MAX;
	if (swap_collector(run, true, NULL) != -ESTALE)
		run->heartbeat_due_ns = loop_now_ns(fiber_loop()) + HEARTBEAT_NS;
}

/*
 * Takes the collector's record with the next run number. A collector that was killed cannot say so, so a new
 * run always takes over. It tries again if it lost the write to the old run's heartbeat, but gives way to
 * another new run.
 */
static int begin(struct run *run, struct err *err)
{
	int rc = -ESTALE;

	for (uint64_t wanted = 0; rc == -ESTALE; wanted = run->collector.run) {
		rc = advise_restoring(collector_get(run->gc->bucket, &run->collector, err), err);
		if (rc < 0)
			return rc;
		if (++run->collector.run != wanted && wanted)
			return overtaken(err);
		rc = swap_collector(run, true, err);
	}
	run->heartbeat_due_ns = loop_now_ns(fiber_loop()) + HEARTBEAT_NS;
	run->roots.marks.on_progress = send_heartbeat;
	return rc;
}

/*
 * Takeover roots come first, because a node deletes one only after it has written the GC roots that replace
 * it.
 */
static int read_gc_roots(struct roots *roots, struct node_records *nodes, struct err *err)
{
	int rc = roots_read_takeovers(roots, err);

	return rc < 0 ? rc : roots_read_records(roots, nodes, err);
}

static int mark_all(struct run *run, struct err *err)
{
	struct roots *roots = &run->roots;
	int rc = read_gc_roots(roots, &roots->nodes, err);

	if (rc == 0)
		rc = advise_restoring(inventory_read(&run->inventory, run->gc->bucket, err), err);
	if (rc == 0)
		rc = roots_read_heads(roots, NULL, err);
	if (rc == 0)
		rc = read_gc_roots(roots, &roots->nodes_again, err);
	return rc < 0 ? rc : roots_mark(roots, run->collector.run, err);
}

/* A node that had no record yet started during this run, so all its packs are new. */
static bool is_above_watermark(const struct run *run, struct pack_id id)
{
	const struct node_record *record = roots_node(&run->roots, id.node);

	return !record || (record->state != RECORD_RETIRED && id.counter >= record->watermark);
}

/* A date far in the future comes from a wrong clock, and says nothing about the pack's age. */
static bool is_within_grace(const struct run *run, const struct stored_pack *pack)
{
	uint64_t grace_ns = run->collection->grace_ns, now_ns = loop_wall_ns(fiber_loop());

	return grace_ns && pack->modified_unix_ns + grace_ns > now_ns &&
	       pack->modified_unix_ns < now_ns + CLOCK_SKEW_NS;
}

static uint64_t dead_bytes(const struct stored_pack *pack)
{
	return pack->size_bytes - pack->live_bytes;
}

/*
 * Decides whether to leave, compact or delete a pack. One that is at least three quarters alive is left,
 * which bounds the waste at a third of the live data. The extra KiB keeps a tiny pack from being copied for
 * the sake of a few hundred bytes.
 */
static void plan_pack(struct run *run, struct stored_pack *pack)
{
	struct leftovers *left = &run->collection->left;
	const struct node_record *record = roots_node(&run->roots, pack->id.node);

	if (pack->is_unfinished_copy ||
	    (pack->live_frames.len && !pack->must_move && pack->live_bytes + KIB >= pack->size_bytes / 4 * 3))
		return;
	if (is_above_watermark(run, pack->id)) {
		left->recent_bytes += record ? dead_bytes(pack) : 0;
		if (record)
			STR_SET(left->recent_node, record->name);
	} else if (is_within_grace(run, pack)) {
		left->young_bytes += dead_bytes(pack);
	} else if (pack->live_frames.len) {
		vec_push(&run->victims, pack);
	} else {
		pack->is_garbage = true;
	}
}

/*
 * Marking misses the loss of a pack that has only blocks, or whose pages this node has cached. So look here
 * for missing packs that only GC roots or takeover roots reach.
 */
static void warn_of_missing_packs(struct run *run)
{
	list_each(use, &run->roots.marks.uses, struct pack_use, link) {
		if (use->first_origin && !is_above_watermark(run, use->id) &&
		    !inventory_pack(&run->inventory, use->id) && !inventory_forward(&run->inventory, use->id))
			roots_warn_missing(&run->roots, use->first_origin);
	}
}

static void plan(struct run *run)
{
	struct collection *collection = run->collection;
	bool is_first = collection->packs == 0;

	inventory_account(&run->inventory, &run->roots.marks);
	warn_of_missing_packs(run);
	for (size_t i = 0; i < run->inventory.packs.len; i++) {
		struct stored_pack *pack = &run->inventory.packs.items[i];

		pack->live_bytes = MIN(pack->live_bytes, pack->size_bytes);
		plan_pack(run, pack);
		if (!is_first)
			continue;
		collection->packs++;
		collection->stored_bytes += pack->size_bytes;
		collection->live_bytes += pack->live_bytes;
	}
}

static int compare_live_bytes(const void *a, const void *b)
{
	return compare_u64((*(struct stored_pack *const *)a)->live_bytes,
			   (*(struct stored_pack *const *)b)->live_bytes);
}

static int compact_all(struct run *run, uint64_t *written_bytes, struct err *err)
{
	int rc = 0;

	ASSERT(run->collector.compacting || !run->victims.len);
	phase(run, "compacting", run->victims.len);
	if (run->collection->is_short_of_room)
		vec_sort(&run->victims, compare_live_bytes);
	for (size_t i = 0; run->collection->dry_run && i < run->victims.len; i++) {
		run->victims.items[i]->is_garbage = true;
		*written_bytes += run->victims.items[i]->live_bytes;
	}
	for (size_t i = 0; !run->collection->dry_run && i < run->victims.len && rc == 0; i += VICTIMS_AT_ONCE)
		rc = compact_packs(&run->roots.marks, &run->inventory, run->victims.items + i,
				   MIN(run->victims.len - i, VICTIMS_AT_ONCE), written_bytes, run->collection,
				   err);
	return rc;
}

static int delete_one(void *arg, size_t index, struct err *err)
{
	struct run *run = arg;

	ASSERT(!run->collection->dry_run);
	run->collection->progress->done++;
	marks_report_progress(&run->roots.marks);
	return object_delete(run->gc->bucket, run->garbage.items[index].text, err);
}

/* Deletes the packs that are garbage, and the forwarding objects of packs with nothing marked. */
static int sweep(struct run *run, uint64_t written_bytes, struct err *err)
{
	struct collection *collection = run->collection;
	uint64_t deleted_bytes = 0;

	ASSERT(run->roots.marks.is_complete);
	for (const struct stored_pack *pack = run->inventory.packs.items;
	     pack && pack < run->inventory.packs.items + run->inventory.packs.len; pack++) {
		if (!pack->is_garbage)
			continue;
		ASSERT(!pack->live_frames.len || pack->is_forwarded || collection->dry_run);
		ASSERT(!pack->is_unfinished_copy && !is_above_watermark(run, pack->id));
		vec_push(&run->garbage, pack_key(PACKS_PREFIX, pack->id));
		deleted_bytes += pack->size_bytes;
		*(pack->live_frames.len ? &collection->compacted_packs : &collection->deleted_packs) += 1;
	}
	for (size_t i = 0; i < run->inventory.forwards.len; i++) {
		if (!marks_find(&run->roots.marks, run->inventory.forwards.items[i].id))
			vec_push(&run->garbage,
				 pack_key(FORWARDS_PREFIX, run->inventory.forwards.items[i].id));
	}
	for (size_t i = 0; i < run->victims.len; i++) {
		if (!run->victims.items[i]->is_garbage)
			collection->left.uncompacted_bytes += dead_bytes(run->victims.items[i]);
	}
	collection->freed_bytes += deleted_bytes - MIN(deleted_bytes, written_bytes);
	phase(run, "deleting", run->garbage.len);
	return collection->dry_run ? 0 : fiber_each(run->garbage.len, CALLS_AT_ONCE, delete_one, run, err);
}

/*
 * An earlier run's write of this forwarding object may still land, and point it at a pack that this run
 * deletes. Rewriting the object unchanged makes that write fail.
 */
static int fence_forward(void *arg, size_t index, struct err *err)
{
	struct run *run = arg;
	struct stored_forward *stored = &run->inventory.forwards.items[index];

	return *stored->forward.etag.text && marks_find(&run->roots.marks, stored->id)
		       ? forward_swap(run->gc->bucket, stored->id, &stored->forward, err)
		       : 0;
}

static int collect_marked(struct run *run, struct err *err)
{
	bool follows_unfinished = run->collector.compacting && !run->collection->dry_run;
	uint64_t written_bytes = 0;
	int rc = mark_all(run, err), confirmed;

	if (rc == 0)
		plan(run);
	run->collector.compacting |= run->victims.len > 0;
	/* Check that this is still the latest run, as nodes keep released GC roots for that one only. */
	confirmed = swap_collector(run, true, err);
	if (confirmed < 0)
		return confirmed;
	if (rc == 0 && follows_unfinished)
		rc = fiber_each(run->inventory.forwards.len, CALLS_AT_ONCE, fence_forward, run, err);
	if (rc == 0)
		rc = compact_all(run, &written_bytes, err);
	/* Check again: a later run that has not seen the new forwarding objects may delete the copies. */
	if (rc == 0 && run->collector.compacting) {
		run->collector.compacting = false;
		rc = swap_collector(run, true, err);
	}
	return rc < 0 ? err_prefix(err, "gc has deleted nothing") : sweep(run, written_bytes, err);
}

static struct run run_of(const struct gc_context *gc, struct collection *collection)
{
	collection->lacked_room = false;
	collection->left = (struct leftovers){ 0 };
	collection->expired.len = 0;
	*collection->progress = (struct progress){ .phase = "listing" };
	return (struct run){ gc, collection, .roots = { collection, marks_of(gc) } };
}

static void run_free(struct run *run)
{
	roots_free(&run->roots);
	inventory_free(&run->inventory);
	free(run->victims.items);
	free(run->garbage.items);
}

int collect(const struct gc_context *gc, struct collection *collection, struct err *err)
{
	struct run run = run_of(gc, collection);
	int rc = begin(&run, err);

	if (rc == 0) {
		rc = collect_marked(&run, err);
		swap_collector(&run, false, NULL);
	}
	run_free(&run);
	return rc;
}

static bool same_versions(const struct node_records *a, const struct node_records *b)
{
	for (size_t i = 0; i < MIN(a->list.len, b->list.len); i++) {
		if (a->list.items[i].id != b->list.items[i].id ||
		    strcmp(a->list.items[i].etag.text, b->list.items[i].etag.text) != 0)
			return false;
	}
	return a->list.len == b->list.len;
}

/* No version of a head or a record ever comes back, so one that is read twice was there the whole time. */
static int check_unchanged(struct run *run, uint64_t head_versions, struct err *err)
{
	struct roots *roots = &run->roots;
	struct collector collector;
	uint64_t head_versions_again;
	int rc = roots_read_heads(roots, &head_versions_again, err);

	if (rc == 0)
		rc = roots_read_records(roots, &roots->nodes_again, err);
	if (rc == 0)
		rc = collector_get(run->gc->bucket, &collector, err);
	if (rc == 0 &&
	    (head_versions != head_versions_again || !same_versions(&roots->nodes, &roots->nodes_again) ||
	     strcmp(collector.etag.text, run->collector.etag.text) != 0))
		rc = err_set(
			err, -EAGAIN,
			"the store is too full for this node's writes, but other writes keep landing; run gc "
			"again");
	node_records_free(&roots->nodes_again);
	return rc;
}

static int mark_one_instant(struct run *run, struct err *err)
{
	struct roots *roots = &run->roots;
	uint64_t head_versions;
	int rc = advise_restoring(collector_get(run->gc->bucket, &run->collector, err), err);

	if (rc == 0)
		rc = roots_read_records(roots, &roots->nodes, err);
	if (rc == 0)
		rc = roots_read_heads(roots, &head_versions, err);
	if (rc == 0)
		rc = roots_read_takeovers(roots, err);
	if (rc == 0)
		rc = advise_restoring(inventory_read(&run->inventory, run->gc->bucket, err), err);
	if (rc == 0 && !PLANTED("read-only gc reads once"))
		rc = check_unchanged(run, head_versions, err);
	/* No map moves between heads within an instant, so released GC roots do not count. */
	return rc < 0 ? rc : roots_mark(roots, UINT64_MAX, err);
}

/*
 * An unfinished compaction may yet point a forwarding object at its copy. A run that cannot write cannot
 * prevent that, so it spares every pack that may be a copy.
 */
static int spare_copy(void *arg, size_t index, struct err *err)
{
	struct run *run = arg;
	struct stored_pack *pack = &run->inventory.packs.items[index];
	int rc = pack->is_garbage ? inventory_may_be_copy(run->gc->bucket, pack, err) : 0;

	if (rc > 0)
		pack->is_garbage = false;
	return MIN(rc, 0);
}

int collect_without_writing(const struct gc_context *gc, struct collection *collection, struct err *err)
{
	struct run run = run_of(gc, collection);
	int rc = mark_one_instant(&run, err);

	if (rc == 0)
		plan(&run);
	if (rc == 0 && run.collector.compacting)
		rc = fiber_each(run.inventory.packs.len, CALLS_AT_ONCE, spare_copy, &run, err);
	rc = rc < 0 ? err_prefix(err, "gc has deleted nothing") : sweep(&run, 0, err);
	collection->expired.len = 0; /* removing a volume takes a write */
	run_free(&run);
	return rc;
}
