/*
 * The record lists the unfinished maps first, then a GC root of an empty map, and then all other GC roots.
 * Only the first kind may be built upon after a kill, since one of the others may have been added too late.
 */
#include "blkd/copy/record.h"

#include <string.h>

#include "blkd/copy/copied_pages.h"
#include "blkd/copy/replica_head.h"
#include "blkd/schema/released_roots.h"
#include "blkd/schema/takeover_root.h"

/* Reserved by each write of an open record. It is four times the packs of the largest disk. */
#define COUNTERS_RESERVED (UINT64_C(1) << 26)
/* An address has 52 bits for the counter. */
#define LAST_FIRST_COUNTER (UINT64_C(1) << 51)
/* Nobody is likely to resume a copy that has lain this long, so its maps become garbage. */
#define UNFINISHED_KEPT_NS (NS_PER_S * 3600 * 24 * 7)

static bool is_open(const struct node_record *stored)
{
	return stored->watermark != stored->counter_limit;
}

/* A first write that landed late leaves a second record of the name, which has reserved nothing. */
static int find_stored(struct copy_record *record, const char *name, struct err *err)
{
	struct node_records all = { 0 };
	struct node_record *found = NULL;
	int rc = node_records_read(record->packs.bucket, NULL, &all, err);

	for (size_t i = 0; i < all.list.len && rc == 0; i++) {
		struct node_record *each = &all.list.items[i];

		if (each->state == RECORD_ACTIVE && strcmp(each->name, name) == 0 && !each->stamp &&
		    each->counter_limit - 1 < LAST_FIRST_COUNTER &&
		    (!found || each->counter_limit > found->counter_limit))
			found = each;
	}
	if (found && found->counter_limit == 1)
		rc = node_record_check_new(record->packs.bucket, found, err);
	if (found) {
		record->stored = *found;
		found->gc_roots.items = NULL;
	} else {
		record->stored = (struct node_record){ .id = loop_random_u64(fiber_loop()) | 1,
						       .watermark = 1,
						       .counter_limit = 1 };
		STR_SET(record->stored.name, name);
	}
	node_records_free(&all);
	return rc;
}

/* An attach by force may have left takeover roots for this node, which has GC roots of its own instead. */
static int clear_takeovers(struct copy_record *record, struct err *err)
{
	AUTO_REPLY struct store_reply listing = { 0 };
	int rc = takeover_roots_list(record->packs.bucket, record->stored.id, &listing, err);

	for (size_t i = 0; i < listing.objects.len && rc == 0; i++)
		rc = object_delete(record->packs.bucket, listing.objects.items[i].key, err);
	return rc;
}

/* The record is first written unchanged, so that its last user, if it still runs, can begin no commit. */
static int shut_out_last_user(struct copy_record *record, struct err *err)
{
	int rc = node_record_swap(record->packs.bucket, &record->stored, err);

	COVER("a copy took over an open record");
	return rc < 0 ? rc : replicas_release_all(record->packs.bucket, record->stored.id, err);
}

static int read_origin(void *arg, size_t index, struct err *err)
{
	struct copy_record *record = arg;
	struct unfinished_map *map = &record->unfinished.items[index];
	struct copied_page top = { .ptr = map->root.ptr, .level = map->root.height - 1 };
	int rc = copied_page_read(record->packs.bucket, record->packs.keyring, &top, err);

	free(top.page);
	free(top.origin.page);
	map->origin = top.origin;
	map->origin.page = NULL;
	return rc;
}

static int read_unfinished(struct copy_record *record, struct err *err)
{
	const struct node_record *stored = &record->stored;
	uint64_t now_ns = loop_wall_ns(fiber_loop());
	size_t kept = 0;
	int rc;

	for (size_t i = 0; i < stored->gc_roots.len && stored->gc_roots.items[i].root.height; i++)
		vec_push(&record->unfinished, (struct unfinished_map){ stored->gc_roots.items[i].root });
	rc = fiber_each(record->unfinished.len, RECORD_GETS_AT_ONCE, read_origin, record, err);
	for (size_t i = 0; i < record->unfinished.len; i++) {
		if (record->unfinished.items[i].origin.written_unix_ns + UNFINISHED_KEPT_NS > now_ns)
			record->unfinished.items[kept++] = record->unfinished.items[i];
	}
	record->unfinished.len = kept;
	return rc;
}

int copy_record_take(const struct packs *packs, const char *name, struct copy_record **out, struct err *err)
{
	struct copy_record *record = NEW(struct copy_record);
	int rc;

	record->refcount = 1;
	record->packs = *packs;
	rc = find_stored(record, name, err);
	record->packs.node_id = record->stored.id;
	record->packs.next_counter = record->packs.counter_limit = record->stored.counter_limit;
	if (rc == 0 && is_open(&record->stored))
		rc = shut_out_last_user(record, err);
	if (rc == 0 && *record->stored.etag.text)
		rc = clear_takeovers(record, err);
	if (rc == 0)
		rc = read_unfinished(record, err);
	if (rc < 0)
		copy_record_decref(record);
	*out = rc < 0 ? NULL : record;
	return rc;
}

void copy_record_decref(struct copy_record *record)
{
	if (!record || --record->refcount)
		return;
	ASSERT(list_is_empty(&record->uses));
	free(record->stored.gc_roots.items);
	free(record->unfinished.items);
	free(record);
}

void copy_record_begin_use(struct copy_record *record, struct record_use *use)
{
	list_push(&record->uses, &use->link);
	pack_lease_take(&record->packs, &use->lease);
}

void copy_record_end_use(struct record_use *use)
{
	link_remove(&use->link);
	pack_lease_end(&use->lease);
	free(use->gc_roots.items);
	*use = (struct record_use){ 0 };
}

static void compose(const struct copy_record *record, struct node_record *out)
{
	*out = record->stored;
	out->gc_roots = (typeof(out->gc_roots)){ 0 };
	for (size_t i = 0; i < record->unfinished.len; i++)
		vec_push(&out->gc_roots, (struct gc_root){ record->unfinished.items[i].root });
	vec_push(&out->gc_roots, (struct gc_root){ 0 });
	list_each(use, &record->uses, struct record_use, link) {
		for (size_t i = 0; i < use->gc_roots.len; i++)
			vec_push(&out->gc_roots, use->gc_roots.items[i]);
	}
	out->watermark = packs_watermark(&record->packs);
	out->counter_limit =
		record->packs.next_counter + (list_is_empty(&record->uses) ? 0 : COUNTERS_RESERVED);
	if (PLANTED("copy keeps no watermark"))
		out->watermark = out->counter_limit - !list_is_empty(&record->uses);
}

/* The order of the record's own GC roots has a meaning, so a copy of them is sorted. */
static int keep_released(const struct copy_record *record, struct node_record *next, struct err *err)
{
	struct node_record needed = { 0 };
	int rc;

	for (size_t i = 0; i < next->gc_roots.len; i++)
		vec_push(&needed.gc_roots, next->gc_roots.items[i]);
	vec_sort(&needed.gc_roots, gc_root_compare);
	rc = gc_roots_keep_released(record->packs.bucket, &record->stored, &needed, false, next, err);
	free(needed.gc_roots.items);
	return rc;
}

static int write_locked(struct copy_record *record, struct err *err)
{
	struct node_record next;
	/* The first write protects nothing, because nobody would ever clear one that landed late. */
	int rc = *record->stored.etag.text ? 0 : node_record_swap(record->packs.bucket, &record->stored, err);

	compose(record, &next);
	if (rc == 0)
		rc = keep_released(record, &next, err);
	if (rc == 0)
		rc = node_record_swap(record->packs.bucket, &next, err);
	free(rc == 0 ? record->stored.gc_roots.items : next.gc_roots.items);
	record->is_lost |= rc < 0;
	if (rc == 0) {
		record->stored = next;
		record->packs.counter_limit = next.counter_limit;
	}
	return rc;
}

int copy_record_write(struct copy_record *record, struct err *err)
{
	int rc = lock_take(&record->writing, err);

	if (rc < 0)
		return rc;
	rc = record->is_lost ? err_set(err, -ESTALE, "the record %s has changed", record->stored.name)
			     : write_locked(record, err);
	lock_release(&record->writing);
	return rc;
}

int copy_record_settle(struct copy_record *record, struct err *err)
{
	const struct node_record *stored = &record->stored;
	size_t stored_count = 0;

	while (stored_count < stored->gc_roots.len && stored->gc_roots.items[stored_count].root.height)
		stored_count++;
	return is_open(stored) || stored_count != record->unfinished.len ? copy_record_write(record, err) : 0;
}

void copy_record_forget(struct copy_record *record, uint64_t volume, const struct map_root *root)
{
	size_t kept = 0;

	for (size_t i = 0; i < record->unfinished.len; i++) {
		const struct unfinished_map *map = &record->unfinished.items[i];

		if (map->origin.volume != volume || (root && !root_equal(root, &map->root)))
			record->unfinished.items[kept++] = *map;
	}
	record->unfinished.len = kept;
}
