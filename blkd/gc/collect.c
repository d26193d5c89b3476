/*
 * The order of the steps is the protocol: take the collector's record; read the takeover roots, and the
 * nodes' watermarks and GC roots; list the packs; read the heads; read both kinds of root again; mark; check
 * that no other collector has started; compact, and check again; delete. A failure before the last step ends
 * the run with nothing deleted.
 *
 * A run that cannot write cannot take the record. It reads all heads and records twice instead, and goes on
 * only if none has changed.
 *
 * A run deletes and compacts only the packs of its slice. The next slice is a new run, which takes every step
 * again and relies on nothing that the one before has read.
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
	CALLS_AT_ONCE = 32 /* hides the store's latency, and leaves most of its slots to guests */
};

struct garbage {
	const char *prefix;
	const struct known_pack *pack;
};

/* The first group of fields lasts from one slice's run to the next. */
struct run {
	const struct gc_context *gc;
	struct collection *collection;
	struct collector collector;
	struct spacing *spacing;
	bool is_first_slice;
	struct node_records first_nodes; /* as the first run read them, once that has ended */
	/* This node's packs from this one on are newer than the first run, which may have written them. */
	struct pack_id first_new;

	uint64_t heartbeat_due_ns, planned_unix_ns;
	struct roots roots;
	struct inventory inventory;
	VEC(struct known_pack *) victims; /* the packs to compact */
	uint64_t written_bytes;		  /* by compacting them */
	VEC(struct garbage) garbage;	  /* the objects to delete */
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
static void send_heartbeat(struct tracer *tracer)
{
	struct run *run = container_of(tracer, struct run, roots.tracer);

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
static int take_record(struct run *run, struct err *err)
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
	return rc;
}

/* A later slice's run takes over only from the one before, so two collectors never take turns for ever. */
static int begin(struct run *run, struct err *err)
{
	int rc;

	run->collector.run += !run->is_first_slice;
	rc = run->is_first_slice ? take_record(run, err) : swap_collector(run, true, err);
	run->heartbeat_due_ns = loop_now_ns(fiber_loop()) + HEARTBEAT_NS;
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
	bool follows_unfinished = run->collector.compacting && !run->collection->dry_run;
	int rc = read_gc_roots(roots, &roots->nodes, err);

	if (rc == 0)
		rc = advise_restoring(
			inventory_read(&run->inventory, run->gc, run->spacing, follows_unfinished, err), err);
	if (rc == 0)
		rc = roots_read_heads(roots, NULL, err);
	if (rc == 0)
		rc = read_gc_roots(roots, &roots->nodes_again, err);
	roots->knows_every_node = rc == 0;
	return rc < 0 ? rc : roots_mark(roots, run->collector.run, err);
}

/* A date far in the future comes from a wrong clock, and says nothing about the pack's age. */
static bool is_within_grace(const struct run *run, const struct known_pack *pack)
{
	uint64_t grace_ns = run->collection->grace_ns, now_ns = run->planned_unix_ns;

	return grace_ns && pack->modified_unix_ns + grace_ns > now_ns &&
	       pack->modified_unix_ns < now_ns + CLOCK_SKEW_NS;
}

static uint64_t dead_bytes(const struct known_pack *pack)
{
	return pack->size_bytes - pack_live_bytes(pack);
}

/* Decides whether to leave, compact or delete a pack. */
static void plan_pack(struct run *run, struct known_pack *pack)
{
	struct leftovers *left = &run->collection->left;
	const struct node_record *record = roots_node(&run->roots, pack->id.node);

	if (pack->is_unfinished_copy || pack_is_dense(pack))
		return;
	if (roots_spare_as_new(&run->roots, pack->id)) {
		left->recent_bytes += record ? dead_bytes(pack) : 0;
		if (record)
			STR_SET(left->recent_node, record->name);
	} else if (is_within_grace(run, pack)) {
		left->young_bytes += dead_bytes(pack);
	} else if (pack->live_items) {
		vec_push(&run->victims, pack);
	} else {
		pack->is_garbage = true;
	}
}

static int compare_live_bytes(const void *a, const void *b)
{
	return compare_u64(pack_live_bytes(*(struct known_pack *const *)a),
			   pack_live_bytes(*(struct known_pack *const *)b));
}

/* On a worker. An earlier slice's copies are passed over, or their blocks would count twice. */
static void plan_packs(void *arg)
{
	struct run *run = arg;
	struct collection *collection = run->collection;

	for (size_t i = 0; i < run->inventory.packs.len; i++) {
		struct known_pack *pack = run->inventory.packs.items[i];

		if (!pack->is_listed || (!run->is_first_slice && pack->id.node == run->first_new.node &&
					 pack->id.counter >= run->first_new.counter))
			continue;
		plan_pack(run, pack);
		if (collection->is_counted)
			continue;
		collection->packs++;
		collection->stored_bytes += pack->size_bytes;
		collection->live_bytes += pack_live_bytes(pack);
	}
	if (collection->is_short_of_room)
		vec_sort(&run->victims, compare_live_bytes);
}

static void plan(struct run *run)
{
	run->planned_unix_ns = loop_wall_ns(fiber_loop());
	fiber_offload(WORK_BACKGROUND, plan_packs, run);
}

static int compact_all(struct run *run, struct err *err)
{
	ASSERT(run->collector.compacting || !run->victims.len);
	phase(run, "compacting", run->victims.len);
	if (!run->collection->dry_run)
		return compact_packs(&run->roots.tracer, run->victims.items, run->victims.len,
				     &run->written_bytes, run->collection, err);
	for (size_t i = 0; i < run->victims.len; i++) {
		run->victims.items[i]->is_garbage = true;
		run->written_bytes += pack_live_bytes(run->victims.items[i]);
	}
	return 0;
}

static int delete_one(void *arg, size_t index, struct err *err)
{
	struct run *run = arg;
	const struct garbage *garbage = &run->garbage.items[index];

	ASSERT(!run->collection->dry_run && slice_has(&run->inventory.slice, garbage->pack->id));
	run->collection->progress->done++;
	send_heartbeat(&run->roots.tracer);
	return object_delete(run->gc->bucket, pack_key(garbage->prefix, garbage->pack->id).text, err);
}

/* On a worker. Lists the packs that are garbage, and the forwarding objects of packs with nothing marked. */
static void list_garbage(void *arg)
{
	struct run *run = arg;
	struct collection *collection = run->collection;
	uint64_t deleted_bytes = 0;

	for (size_t i = 0; i < run->inventory.packs.len; i++) {
		const struct known_pack *pack = run->inventory.packs.items[i];

		if (!slice_has(&run->inventory.slice, pack->id))
			continue;
		if (pack->forward && !pack->mark_words)
			vec_push(&run->garbage, (struct garbage){ FORWARDS_PREFIX, pack });
		if (!pack->is_garbage)
			continue;
		ASSERT(!pack->live_items || pack->is_forwarded || collection->dry_run);
		ASSERT(!pack->is_unfinished_copy && !roots_spare_as_new(&run->roots, pack->id));
		vec_push(&run->garbage, (struct garbage){ PACKS_PREFIX, pack });
		deleted_bytes += pack->size_bytes;
		*(pack->live_items ? &collection->compacted_packs : &collection->deleted_packs) += 1;
	}
	for (size_t i = 0; i < run->victims.len; i++) {
		if (!run->victims.items[i]->is_garbage)
			collection->left.uncompacted_bytes += dead_bytes(run->victims.items[i]);
	}
	collection->freed_bytes += deleted_bytes - MIN(deleted_bytes, run->written_bytes);
}

/* Takes the last step, unless rc says that an earlier one has failed. */
static int sweep(struct run *run, int rc, struct err *err)
{
	if (rc < 0)
		return err_prefix(err, "%s",
				  run->is_first_slice ? "gc has deleted nothing"
						      : "gc has collected only a part of the store");
	ASSERT(run->roots.tracer.is_complete);
	fiber_offload(WORK_BACKGROUND, list_garbage, run);
	phase(run, "deleting", run->garbage.len);
	return run->collection->dry_run ? 0
					: fiber_each(run->garbage.len, CALLS_AT_ONCE, delete_one, run, err);
}

static int collect_marked(struct run *run, struct err *err)
{
	int rc = mark_all(run, err), confirmed;

	if (rc == 0)
		plan(run);
	run->collector.compacting |= run->victims.len > 0;
	/* Check that this is still the latest run, as nodes keep released GC roots for that one only. */
	confirmed = swap_collector(run, true, err);
	if (confirmed < 0)
		return confirmed;
	if (rc == 0)
		rc = compact_all(run, err);
	/* Check again: a later run that has not seen the new forwarding objects may delete the copies. */
	if (rc == 0 && run->collector.compacting) {
		run->collector.compacting = false;
		rc = swap_collector(run, true, err);
	}
	return sweep(run, rc, err);
}

static int run_writing(struct run *run, struct err *err)
{
	int rc = begin(run, err);

	if (rc < 0)
		return rc;
	rc = collect_marked(run, err);
	if (rc < 0 || !run->inventory.slice.has_end)
		swap_collector(run, false, NULL);
	return rc;
}

/* On a worker. */
static void run_free(void *arg)
{
	struct run *run = arg;

	roots_free(&run->roots);
	inventory_free(&run->inventory);
	free(run->victims.items);
	free(run->garbage.items);
}

/*
 * Returns the first pack of the next slice. A node may write packs faster than the slices pass over them. So
 * once a whole slice has only packs that the first run would have spared as new, that node's later packs are
 * left for the next gc.
 */
static struct pack_id next_slice(struct run *run)
{
	const struct slice *slice = &run->inventory.slice;
	const struct node_record *first = node_records_find(&run->first_nodes, slice->first.node);
	bool is_new = first ? first->state != RECORD_RETIRED && slice->first.counter >= first->watermark
			    : roots_node(&run->roots, slice->first.node) != NULL;

	if (run->is_first_slice) {
		run->first_nodes = run->roots.nodes;
		run->roots.nodes = (struct node_records){ 0 };
	} else if (is_new && slice->end.node == slice->first.node && slice->end.node < UINT64_MAX) {
		return (struct pack_id){ slice->end.node + 1 };
	}
	return slice->end;
}

static int run_slices(const struct gc_context *gc, struct collection *collection,
		      int (*run_slice)(struct run *run, struct err *err), struct err *err)
{
	bool was_background = fiber_set_background(true);
	/* A full store needs the room more than guests need the time. */
	struct spacing spacing = collection->is_short_of_room ? (struct spacing){ 0 } : gc->spacing;
	struct run run = { gc, collection, .spacing = &spacing, .is_first_slice = true,
			   .first_new = { gc->packs->node_id, gc->packs->next_counter } };
	int rc;

	collection->lacked_room = false;
	collection->left = (struct leftovers){ 0 };
	collection->expired.len = 0;
	collection->unlisted_expired = 0;
	if (!collection->is_counted)
		collection->packs = collection->stored_bytes = collection->live_bytes = 0;
	++*gc->collections;
	for (;;) {
		struct pack_id next;

		run.heartbeat_due_ns = UINT64_MAX;
		run.roots = (struct roots){ collection,
					    { gc, &run.inventory, &spacing, .on_progress = send_heartbeat },
					    .reports_heads = run.is_first_slice };
		phase(&run, "listing", 0);
		rc = run_slice(&run, err);
		next = next_slice(&run);
		fiber_offload(WORK_BACKGROUND, run_free, &run);
		if (rc < 0 || !run.inventory.slice.has_end)
			break;
		COVER("a store was collected in several slices");
		run = (struct run){ gc,
				    collection,
				    run.collector,
				    &spacing,
				    .first_nodes = run.first_nodes,
				    .first_new = run.first_new,
				    .inventory.slice.first = next };
	}
	collection->is_counted |= rc == 0;
	node_records_free(&run.first_nodes);
	--*gc->collections;
	fiber_set_background(was_background);
	return rc;
}

int collect(const struct gc_context *gc, struct collection *collection, struct err *err)
{
	return run_slices(gc, collection, run_writing, err);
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
static int check_unchanged(struct run *run, bool are_heads_unchanged, struct err *err)
{
	struct roots *roots = &run->roots;
	struct collector collector;
	int rc = roots_read_records(roots, &roots->nodes_again, err);

	if (rc == 0)
		rc = collector_get(run->gc->bucket, &collector, err);
	if (rc == 0 && (!are_heads_unchanged || !same_versions(&roots->nodes, &roots->nodes_again) ||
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
	uint64_t head_versions = 0, head_versions_again = 0;
	int rc = advise_restoring(collector_get(run->gc->bucket, &run->collector, err), err);

	if (rc == 0)
		rc = roots_read_records(roots, &roots->nodes, err);
	if (rc == 0)
		rc = roots_hash_heads(roots, &head_versions, err);
	if (rc == 0)
		rc = roots_read_takeovers(roots, err);
	if (rc == 0)
		rc = advise_restoring(inventory_read(&run->inventory, run->gc, run->spacing, false, err),
				      err);
	if (rc == 0)
		rc = roots_read_heads(roots, &head_versions_again, err);
	if (rc == 0 && !PLANTED("read-only gc reads once"))
		rc = check_unchanged(run, head_versions == head_versions_again, err);
	roots->knows_every_node = rc == 0;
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
	struct known_pack *pack = run->inventory.packs.items[index];
	int rc = pack->is_garbage ? pack_may_be_copy(run->gc->bucket, pack, err) : 0;

	if (rc > 0)
		pack->is_garbage = false;
	return MIN(rc, 0);
}

static int run_without_writing(struct run *run, struct err *err)
{
	int rc = mark_one_instant(run, err);

	if (rc == 0)
		plan(run);
	if (rc == 0 && run->collector.compacting)
		rc = fiber_each(run->inventory.packs.len, CALLS_AT_ONCE, spare_copy, run, err);
	return sweep(run, rc, err);
}

int collect_without_writing(const struct gc_context *gc, struct collection *collection, struct err *err)
{
	int rc = run_slices(gc, collection, run_without_writing, err);

	collection->expired.len = 0; /* removing a volume takes a write */
	collection->unlisted_expired = 0;
	return rc;
}
