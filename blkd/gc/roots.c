/*
 * Heads are followed first, so that a missing page which a head needs always stops the run, even if a GC root
 * reaches it too. A page's origin in the tracer is a volume's name while heads are followed, and a node's
 * record after that.
 */
#include "blkd/gc/roots.h"

#include <inttypes.h>

#include "base/check.h"
#include "blkd/schema/takeover_root.h"

/* A head's name, and its three maps in a backlog that may be half empty. */
#define HEAD_BYTES (NAME_SIZE + 6 * sizeof(struct trace_step))

static int add_remedy(int rc, const char *remedy, struct err *err)
{
	return rc == -EBADMSG ? err_set(err, rc, "%s; %s", err->text, remedy) : rc;
}

int roots_read_takeovers(struct roots *roots, struct err *err)
{
	return add_remedy(
		takeover_roots_get(roots->tracer.gc->bucket, &roots->takeover_roots, err),
		"put it back from the bucket's versions, or `blkctl retire` the node whose id is in "
		"its name",
		err);
}

int advise_restoring(int rc, struct err *err)
{
	return add_remedy(rc, "put its last version back from the bucket's versions or a replica", err);
}

int roots_read_records(struct roots *roots, struct node_records *into, struct err *err)
{
	return advise_restoring(
		node_records_read(roots->tracer.gc->bucket, roots->tracer.gc->objects, into, err), err);
}

struct node_record *roots_node(const struct roots *roots, uint64_t id)
{
	return node_records_find(&roots->nodes, id);
}

static int compare_recordless(const void *a, const void *b)
{
	return compare_u64(((const struct recordless_node *)a)->id, ((const struct recordless_node *)b)->id);
}

static bool is_record_lost(const struct roots *roots, uint64_t id)
{
	const struct recordless_node key = { id }, *node = NULL;

	if (roots->recordless.len)
		node = bsearch(&key, roots->recordless.items, roots->recordless.len, sizeof(key),
			       compare_recordless);
	return node && !node->was_retired;
}

/*
 * A node writes its record before its first pack. So one with a record only at the second reading started
 * during this run, and all its packs are new. One with none at either was retired, or its record was lost.
 */
bool roots_spare_as_new(const struct roots *roots, struct pack_id id)
{
	const struct node_record *record = roots_node(roots, id.node);

	if (!record)
		return !roots->knows_every_node || node_records_find(&roots->nodes_again, id.node) ||
		       is_record_lost(roots, id.node);
	return record->state != RECORD_RETIRED && id.counter >= record->watermark;
}

/* On a worker. Lists each node that has no record but has a pack which the run would delete or compact. */
static void find_recordless(void *arg)
{
	struct roots *roots = arg;
	struct inventory *inventory = roots->tracer.inventory;

	inventory_sort(inventory);
	for (size_t i = 0; i < inventory->packs.len; i++) {
		const struct known_pack *pack = inventory->packs.items[i];
		const struct recordless_node *last = vec_last(&roots->recordless);

		if (pack->is_listed && !pack_is_dense(pack) && !roots_node(roots, pack->id.node) &&
		    (!last || last->id != pack->id.node))
			vec_push(&roots->recordless, (struct recordless_node){ pack->id.node });
	}
}

static int ask_if_retired(void *arg, size_t index, struct err *err)
{
	struct roots *roots = arg;
	struct recordless_node *node = &roots->recordless.items[index];

	return node_id_was_retired(roots->tracer.gc->bucket, node->id, &node->was_retired, err);
}

/*
 * The page may be gone for a harmless reason: another run may have collected it since the head was read, if
 * that run or this one writes no record. So the advice begins with trying again.
 */
static int head_page_failed(struct tracer *tracer, const void *origin, struct err *err)
{
	const char *volume = origin;

	(void)tracer;
	err_prefix(err, "cannot read a map of the volume %s", volume);
	if (err->code != -ENOENT && err->code != -EBADMSG)
		return err->code;
	return err_set(
		err, -EBADMSG,
		"%s; if the next gc stops there too, put that object back from the bucket's versions or a "
		"replica, or give the volume up with `blkctl rm --recursive %s`",
		err->text, volume);
}

static void forget_names(struct roots *roots)
{
	while (roots->names.len)
		free(roots->names.items[--roots->names.len]);
}

static int follow_heads(struct roots *roots, struct err *err)
{
	int rc;

	roots->tracer.page_failed = head_page_failed;
	rc = tracer_follow(&roots->tracer, err);
	forget_names(roots);
	return rc;
}

struct head_reading {
	struct head_scan scan;
	struct roots *roots;
	bool has_failed_in_map;
};

static int count_head(struct head_scan *scan, const char *volume, const struct head *head, struct err *err)
{
	struct roots *roots = container_of(scan, struct head_reading, scan)->roots;

	(void)volume;
	(void)head;
	(void)err;
	roots->collection->progress->done++;
	roots->tracer.on_progress(&roots->tracer);
	return 0;
}

static void note_expiry(struct roots *roots, const char *volume, const struct head *head)
{
	struct collection *collection = roots->collection;
	uint64_t expires_unix_ns = head->attrs.settings.expires_unix_ns;
	struct ref_name name = { "" };

	STR_SET(name.volume, volume);
	if (head->owner_id || !expires_unix_ns || expires_unix_ns > loop_wall_ns(fiber_loop()))
		return;
	if (collection->expired.len * sizeof(name) > gc_share_bytes(roots->tracer.gc, SHARE_EXPIRED))
		collection->unlisted_expired++;
	else
		vec_push(&collection->expired, name);
}

static int add_head(struct head_scan *scan, const char *volume, const struct head *head, struct err *err)
{
	struct head_reading *reading = container_of(scan, struct head_reading, scan);
	struct roots *roots = reading->roots;
	char *origin = str_dup(volume);
	int rc = count_head(scan, volume, head, err);

	vec_push(&roots->names, origin);
	tracer_add(&roots->tracer, &head->root, MAP_OF_BLOCKS, origin);
	tracer_add(&roots->tracer, &head->hot, MAP_OF_HOT_SET, origin);
	tracer_add(&roots->tracer, &head->snapshots, MAP_OF_SNAPSHOTS, origin);
	if (roots->reports_heads)
		note_expiry(roots, volume, head);
	if (roots->names.len * HEAD_BYTES >= gc_share_bytes(roots->tracer.gc, SHARE_HEADS))
		rc = follow_heads(roots, err);
	reading->has_failed_in_map = rc < 0;
	return rc;
}

static int scan_heads(struct roots *roots, struct head_scan scan, uint64_t *versions, struct err *err)
{
	struct head_reading reading = { scan, roots };
	int rc;

	reading.scan.bucket = roots->tracer.gc->bucket;
	reading.scan.cache = roots->tracer.gc->objects;
	*roots->collection->progress = (struct progress){ .phase = "reading heads" };
	rc = head_scan_run(&reading.scan, err);
	if (versions)
		*versions = reading.scan.versions;
	if (reading.has_failed_in_map)
		return rc;
	return add_remedy(
		rc, "put it back from the bucket's versions, or give the volume up by deleting that object",
		err);
}

int roots_hash_heads(struct roots *roots, uint64_t *versions, struct err *err)
{
	return scan_heads(roots, (struct head_scan){ .visit = count_head }, versions, err);
}

int roots_read_heads(struct roots *roots, uint64_t *versions, struct err *err)
{
	struct tombstones *tombstones = roots->reports_heads ? &roots->collection->tombstones : NULL;

	return scan_heads(roots, (struct head_scan){ .visit = add_head, .tombstones = tombstones }, versions,
			  err);
}

/* The record that stands for a takeover root has only its node's id. */
static const char *name_of(const struct roots *roots, const struct node_record *record)
{
	const struct node_record *known = *record->name ? record : roots_node(roots, record->id);

	return known ? known->name : "without a record";
}

#define GC_ROOT_REMEDY                                                                                     \
	"remove the local or fenced volumes there that `blkctl verify` finds damaged, or if that node is " \
	"gone, run `blkctl retire %016" PRIx64 "`"

static void warn_of_missing(struct roots *roots, const struct node_record *record)
{
	if (record == roots->last_warned)
		return;
	roots->last_warned = record;
	COVER("the map of a GC root was not whole in the store");
	warnings_add(roots->collection->warnings,
		     "part of a map that is kept for node %s is missing from the store, and gc passed over "
		     "it; " GC_ROOT_REMEDY,
		     name_of(roots, record), record->id);
}

/* Pages alone do not show the loss of a pack that has only blocks, or whose pages have summaries. */
static void gc_root_pack_absent(struct tracer *tracer, const void *origin, struct pack_id id)
{
	struct roots *roots = container_of(tracer, struct roots, tracer);

	if (!roots_spare_as_new(roots, id))
		warn_of_missing(roots, origin);
}

static int gc_root_page_failed(struct tracer *tracer, const void *origin, struct err *err)
{
	struct roots *roots = container_of(tracer, struct roots, tracer);
	const struct node_record *record = origin;

	if (err->code == -ENOENT) {
		warn_of_missing(roots, origin);
		return 0;
	}
	err_prefix(err, "cannot read a map that is kept for node %s", name_of(roots, record));
	return err->code == -EBADMSG ? err_set(err, -EBADMSG, "%s; " GC_ROOT_REMEDY, err->text, record->id)
				     : err->code;
}

static void add_gc_roots(struct tracer *tracer, const struct node_records *records, uint64_t first_run)
{
	for (size_t i = 0; i < records->list.len; i++) {
		const struct node_record *record = &records->list.items[i];

		for (size_t j = 0; j < record->gc_roots.len; j++) {
			const struct gc_root *gc_root = &record->gc_roots.items[j];

			if ((!gc_root->released_in || gc_root->released_in >= first_run) &&
			    !PLANTED("gc ignores GC roots"))
				tracer_add(tracer, &gc_root->root,
					   gc_root->is_index ? MAP_OF_SNAPSHOTS : MAP_OF_BLOCKS, record);
		}
	}
}

int roots_mark(struct roots *roots, uint64_t first_run, struct err *err)
{
	struct tracer *tracer = &roots->tracer;
	int rc;

	*roots->collection->progress = (struct progress){ .phase = "marking" };
	rc = follow_heads(roots, err);
	if (rc < 0)
		return rc;
	tracer->page_failed = gc_root_page_failed;
	tracer->pack_absent = gc_root_pack_absent;
	tracer->may_be_missing = true;
	add_gc_roots(tracer, &roots->nodes, first_run);
	add_gc_roots(tracer, &roots->nodes_again, first_run);
	add_gc_roots(tracer, &roots->takeover_roots, first_run);
	rc = tracer_follow(tracer, err);
	if (rc < 0)
		return rc;
	tracer_end(tracer);
	fiber_offload(WORK_BACKGROUND, find_recordless, roots);
	return fiber_each(roots->recordless.len, RECORD_GETS_AT_ONCE, ask_if_retired, roots, err);
}

void roots_free(struct roots *roots)
{
	tracer_free(&roots->tracer);
	forget_names(roots);
	free(roots->names.items);
	free(roots->recordless.items);
	node_records_free(&roots->nodes);
	node_records_free(&roots->nodes_again);
	node_records_free(&roots->takeover_roots);
}
