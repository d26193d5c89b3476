/*
 * The usage scan finds which volumes reach which blocks and pages in the store, for `usage` and `pack`. It
 * writes nothing, not even a GC root, so it may fail if a volume is removed and collected meanwhile.
 */
#pragma once

#include "blkd/gc/mark.h"
#include "blkd/schema/head.h"

struct scanned_volume {
	char name[NAME_SIZE];
	struct head head;
	uint64_t own_bytes; /* the stored size of all that no other head reaches */
};

/* The caller sets marks, progress and perhaps tenant and found, and zeroes the rest. */
struct usage_scan {
	struct marks marks;
	struct progress *progress;
	const struct tenant *tenant; /* scan only the names that it may read; or NULL */
	/* Called for each block or page when the first volume reaches it. It may be NULL. */
	void (*found)(struct usage_scan *scan, const struct block_ptr *ptr, const char *volume);

	VEC(struct scanned_volume) volumes; /* the live heads, sorted by name */
	uint64_t shared_bytes;		    /* the stored size of all that several heads reach */

	struct scanned_volume *current;
	struct table packs;
	VEC(struct scanned_pack *) all;
};

/* Waits for the store. It reads each page at most three times, however many forks share it. */
int usage_scan_run(struct usage_scan *scan, struct err *err);
bool usage_scan_is_shared(const struct usage_scan *scan, struct block_addr addr);
void usage_scan_free(struct usage_scan *scan);
