/*
 * Heads are followed first, so that a missing page which a head needs always stops the run, even if a GC root
 * reaches it too. A page's origin in the marks is a volume's name while heads are followed, and a node's
 * record after that.
 */
#include "blkd/gc/roots.h"

#include <inttypes.h>
#include <string.h>

#include "base/check.h"
#include "base/checksum.h"
#include "blkd/schema/heads.h"
#include "blkd/schema/takeover_root.h"

enum {
	GETS_AT_ONCE = 32 /* hides the store's latency, and leaves most of its slots to guests */
};

static int add_remedy(int rc, const char *remedy, struct err *err)
{
	return rc == -EBADMSG ? err_set(err, rc, "%s; %s", err->text, remedy) : rc;
}

int roots_read_takeovers(struct roots *roots, struct err *err)
{
	return add_remedy(
		takeover_roots_get(roots->marks.gc->bucket, &roots->takeover_roots, err),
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
	return advise_restoring(node_records_get(roots->marks.gc->bucket, into, err), err);
}

struct head_reading {
	struct roots *roots;
	struct store_reply names;
	bool adds_roots;
	uint64_t versions;
};

static void add_head(struct roots *roots, char *volume, const struct head *head)
{
	uint64_t expires_unix_ns = head->attrs.settings.expires_unix_ns;
	struct ref_name name = { "" };

	roots->marks.origin = volume;
	marks_add_head(&roots->marks, head);
	STR_SET(name.volume, volume);
	if (!head->owner_id && expires_unix_ns && expires_unix_ns <= loop_wall_ns(fiber_loop()))
		vec_push(&roots->collection->expired, name);
}

static int read_head(void *arg, size_t index, struct err *err)
{
	struct head_reading *reading = arg;
	struct roots *roots = reading->roots;
	char *volume = reading->names.objects.items[index].key;
	struct head head;
	struct etag etag;
	int rc = head_get(roots->marks.gc->bucket, volume, &head, &etag, err);

	if (rc < 0)
		return add_remedy(rc,
				  "put it back from the bucket's versions, or give the volume up by deleting "
				  "that object",
				  err);
	if (head.epoch == 0)
		return err_set(err, -EBADMSG, "the head of %s is listed but missing; run gc again", volume);
	reading->versions += checksum_seeded(etag.text, strlen(etag.text), hash_str(volume));
	if (reading->adds_roots)
		add_head(roots, volume, &head);
	roots->collection->progress->done++;
	marks_report_progress(&roots->marks);
	return 0;
}

int roots_read_heads(struct roots *roots, uint64_t *versions, struct err *err)
{
	struct head_reading reading = { roots, .adds_roots = roots->heads.objects.len == 0 };
	int rc = heads_list(roots->marks.gc->bucket, "", &reading.names, err);

	*roots->collection->progress =
		(struct progress){ .phase = "reading heads", .total = reading.names.objects.len };
	if (rc == 0)
		rc = fiber_each(reading.names.objects.len, GETS_AT_ONCE, read_head, &reading, err);
	if (versions)
		*versions = reading.versions;
	store_reply_free(reading.adds_roots ? &roots->heads : &reading.names);
	if (reading.adds_roots)
		roots->heads = reading.names;
	return rc;
}

static int compare_records(const void *a, const void *b)
{
	return compare_u64(((const struct node_record *)a)->id, ((const struct node_record *)b)->id);
}

struct node_record *roots_node(const struct roots *roots, uint64_t id)
{
	const struct node_record key = { .id = id };

	return roots->nodes.list.len ? bsearch(&key, roots->nodes.list.items, roots->nodes.list.len,
					       sizeof(key), compare_records)
				     : NULL;
}

/*
 * The page may be gone for a harmless reason: another run may have collected it since the head was read, if
 * that run or this one writes no record. So the advice begins with trying again.
 */
static int head_page_failed(struct marks *marks, const void *origin, struct err *err)
{
	const char *volume = origin;

	(void)marks;
	err_prefix(err, "cannot read a map of the volume %s", volume);
	if (err->code != -ENOENT && err->code != -EBADMSG)
		return err->code;
	return err_set(
		err, -EBADMSG,
		"%s; if the next gc stops there too, put that object back from the bucket's versions or a "
		"replica, or give the volume up with `blkctl rm --recursive %s`",
		err->text, volume);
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

void roots_warn_missing(struct roots *roots, const void *origin)
{
	const struct node_record *record = origin;

	COVER("the map of a GC root was not whole in the store");
	warnings_add(roots->collection->warnings,
		     "part of a map that is kept for node %s is missing from the store, and gc passed over "
		     "it; " GC_ROOT_REMEDY,
		     name_of(roots, record), record->id);
}

static int gc_root_page_failed(struct marks *marks, const void *origin, struct err *err)
{
	struct roots *roots = container_of(marks, struct roots, marks);
	const struct node_record *record = origin;

	if (err->code == -ENOENT) {
		roots_warn_missing(roots, origin);
		return 0;
	}
	err_prefix(err, "cannot read a map that is kept for node %s", name_of(roots, record));
	return err->code == -EBADMSG ? err_set(err, -EBADMSG, "%s; " GC_ROOT_REMEDY, err->text, record->id)
				     : err->code;
}

static void add_gc_roots(struct marks *marks, const struct node_records *records, uint64_t first_run)
{
	for (size_t i = 0; i < records->list.len; i++) {
		struct node_record *record = &records->list.items[i];

		marks->origin = record;
		for (size_t j = 0; j < record->gc_roots.len; j++) {
			const struct gc_root *gc_root = &record->gc_roots.items[j];

			if ((!gc_root->released_in || gc_root->released_in >= first_run) &&
			    !PLANTED("gc ignores GC roots"))
				marks_add_root(marks, &gc_root->root, gc_root->is_index);
		}
	}
}

int roots_mark(struct roots *roots, uint64_t first_run, struct err *err)
{
	struct marks *marks = &roots->marks;
	int rc;

	*roots->collection->progress = (struct progress){ .phase = "marking" };
	marks->page_failed = head_page_failed;
	rc = marks_follow(marks, err);
	if (rc < 0)
		return rc;
	marks->page_failed = gc_root_page_failed;
	marks->may_be_missing = true;
	add_gc_roots(marks, &roots->nodes, first_run);
	add_gc_roots(marks, &roots->nodes_again, first_run);
	add_gc_roots(marks, &roots->takeover_roots, first_run);
	rc = marks_follow(marks, err);
	if (rc == 0)
		marks_end(marks);
	return rc;
}

void roots_free(struct roots *roots)
{
	marks_free(&roots->marks);
	store_reply_free(&roots->heads);
	node_records_free(&roots->nodes);
	node_records_free(&roots->nodes_again);
	node_records_free(&roots->takeover_roots);
}
