/* The heads of a page are read in batches, side by side, and are then visited one by one. */
#include "blkd/schema/head_scan.h"

#include <string.h>

#include "base/table.h"

enum {
	BATCH_MIN = 16, /* even if fewer are wanted, since the caller may reject most of them */
	BATCH_MAX = 256 /* decoding more in one turn would hold up guests */
};

static void scan_free(struct head_scan *scan)
{
	free((char *)scan->listing.prefix);
	free((char *)scan->listing.after);
	bucket_listing_free(&scan->listing);
	scan->listing = (struct bucket_listing){ 0 };
}

int head_scan_begin(struct head_scan *scan, struct err *err)
{
	int rc;

	scan->versions = 0;
	scan->listing.prefix = str_format(HEADS_PREFIX "%s", scan->prefix ? scan->prefix : "");
	scan->listing.after = scan->after ? str_format(HEADS_PREFIX "%s", scan->after) : NULL;
	rc = bucket_list_next(scan->bucket, &scan->listing, err);
	if (rc < 0)
		scan_free(scan);
	return rc;
}

void name_range_add(struct name_range *range, const char *name)
{
	if (!*range->first || strcmp(name, range->first) < 0)
		STR_SET(range->first, name);
	if (strcmp(name, range->last) > 0)
		STR_SET(range->last, name);
}

/* Returns whether it counts. */
static bool note_tombstone(struct tombstones *tombstones, const struct store_object *object)
{
	const char *name = head_name_of(object->key);
	bool is_generated = name_is_generated(name);

	if (!tombstones || (!is_generated && object->modified_unix_ns >= tombstones->before_unix_ns))
		return false;
	name_range_add(is_generated ? &tombstones->generated : &tombstones->chosen, name);
	return true;
}

static void count_version(struct head_scan *scan, const char *name, uint64_t version)
{
	scan->versions += hash_u64(hash_str(name) + version);
}

static bool needs_reading(struct head_scan *scan, const struct store_object *object)
{
	const char *name = head_name_of(object->key);
	enum listed_head listed = head_listed_as(object);

	if (!name || (scan->last && strcmp(name, scan->last) > 0) || (scan->skips && scan->skips(scan, name)))
		return false;
	if (listed == LISTED_TOMBSTONE && note_tombstone(scan->tombstones, object) && scan->visits_tombstones)
		return true;
	if (listed != LISTED_UNKNOWN)
		count_version(scan, name, object->version);
	return listed == LISTED_UNKNOWN;
}

static int visit_one(struct head_scan *scan, const struct store_object *listed,
		     const struct cached_object *object, struct err *err)
{
	const char *name = head_name_of(listed->key);
	struct head head;
	bool is_wanted;
	int rc;

	if (!*object->etag.text)
		return 0;
	count_version(scan, name, store_version(object->etag.text));
	rc = head_open(&object->bytes, listed->key, &head, err);
	if (rc < 0 && scan->damaged) {
		scan->damaged(scan, name);
		return 0;
	}
	/* A final tombstone has no epoch. */
	if (rc < 0 || (head.state == HEAD_TOMBSTONE && !head.epoch))
		return rc;
	is_wanted = head.state == HEAD_TOMBSTONE
			    ? note_tombstone(scan->tombstones, listed) && scan->visits_tombstones
			    : !scan->visits_tombstones;
	scan->etag = object->etag;
	return is_wanted ? scan->visit(scan, name, &head, err) : 0;
}

/* Takes the next batch from the page, from *at on. */
static int visit_batch(struct head_scan *scan, size_t *at, struct err *err)
{
	const struct store_reply *page = &scan->listing.page;
	size_t most = scan->wanted ? MIN(MAX(scan->wanted, BATCH_MIN), BATCH_MAX) : BATCH_MAX, count = 0;
	AUTO_FREE struct store_object *listed = mem_zalloc(MIN(most, page->objects.len), sizeof(*listed));
	AUTO_FREE struct cached_object *objects = NULL;
	int rc;

	for (; *at < page->objects.len && count < most; ++*at) {
		if (needs_reading(scan, &page->objects.items[*at]))
			listed[count++] = page->objects.items[*at];
	}
	objects = mem_zalloc(count, sizeof(*objects));
	rc = object_cache_get(scan->cache, scan->bucket, listed, count, objects, err);
	for (size_t i = 0; i < count; i++) {
		if (rc == 0)
			rc = visit_one(scan, &listed[i], &objects[i], err);
		buf_free(&objects[i].bytes);
	}
	return rc;
}

static bool is_past_last(const struct head_scan *scan)
{
	const struct store_object *latest = vec_last(&scan->listing.page.objects);

	return scan->last && latest && str_starts(latest->key, HEADS_PREFIX) &&
	       strcmp(latest->key + strlen(HEADS_PREFIX), scan->last) >= 0;
}

int head_scan_run(struct head_scan *scan, struct err *err)
{
	int rc = scan->listing.prefix ? 0 : head_scan_begin(scan, err);

	for (size_t at = 0; rc == 0;) {
		if (at < scan->listing.page.objects.len) {
			rc = visit_batch(scan, &at, err);
		} else if (scan->listing.is_complete || is_past_last(scan)) {
			break;
		} else {
			rc = bucket_list_next(scan->bucket, &scan->listing, err);
			at = 0;
		}
	}
	scan_free(scan);
	return MIN(rc, 0);
}

int head_scan_run_for(struct head_scan *scan, const struct tenant *tenant, struct err *err)
{
	int rc = tenant ? 0 : head_scan_run(scan, err);

	for (size_t i = 0; tenant && rc == 0 && i < tenant->readable_count; i++) {
		scan->prefix = tenant->readable[i].text;
		rc = head_scan_run(scan, err);
	}
	return rc;
}
