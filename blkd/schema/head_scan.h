/*
 * Goes through the heads in the store in the order of their names, a page of the listing at a time. It reads
 * only the heads that have changed since this node last read them, and as a rule no tombstone. It runs on a
 * fiber of the owner thread, and every call with an err may wait.
 */
#pragma once

#include "blkd/schema/heads.h"
#include "blkd/schema/object_cache.h"
#include "blkd/tenant/tenants.h"

struct name_range {
	char first[NAME_SIZE], last[NAME_SIZE]; /* both empty if there are no names */
};

void name_range_add(struct name_range *range, const char *name);

/* Where a scan met tombstones. The caller sets the time, and zeroes the rest. */
struct tombstones {
	uint64_t before_unix_ns; /* those of chosen names count only if they are older */
	struct name_range generated, chosen;
};

enum {
	SCAN_STOP = 1
};

/* The caller sets bucket and visit, perhaps the rest of the first group, and zeroes the remainder. */
struct head_scan {
	struct bucket *bucket;
	struct object_cache *cache;
	/* Gets each head that is no tombstone. It may wait. Returns 0, SCAN_STOP or a negative errno. */
	int (*visit)(struct head_scan *scan, const char *name, const struct head *head, struct err *err);
	/* Returns whether to pass over a name without reading its head. */
	bool (*skips)(struct head_scan *scan, const char *name);
	/* Gets each head that is damaged or too new. Without it, such a head fails the scan. */
	void (*damaged)(struct head_scan *scan, const char *name);
	const char *prefix, *after, *last; /* bound the names */
	size_t wanted; /* if not 0, about how many more visits the caller needs, which it keeps current */
	struct tombstones *tombstones;
	bool visits_tombstones; /* visit gets only the tombstones that count there, and no other head */

	struct etag etag;  /* of the head that is being visited */
	uint64_t versions; /* the sum of a hash of each name and version, tombstones included */
	struct bucket_listing listing;
};

/* Lists the first page. A caller may do that first, to tell a store that is away from other failures. */
int head_scan_begin(struct head_scan *scan, struct err *err);
/* Visits the heads, and frees what the scan holds. A head is as it was when it was listed, or later. */
int head_scan_run(struct head_scan *scan, struct err *err);
/* The same for only the names that the tenant may read, or for all if it is NULL. It sets the prefix. */
int head_scan_run_for(struct head_scan *scan, const struct tenant *tenant, struct err *err);
