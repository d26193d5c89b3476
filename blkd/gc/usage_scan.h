/*
 * Which volume reaches what in the store. It reads the heads and takes no pin, so it writes nothing, and may
 * fail if a volume is removed and collected meanwhile.
 */
#pragma once

#include "blkd/gc/mark.h"
#include "blkd/schema/head.h"

struct scanned_volume {
	char name[NAME_SIZE];
	struct head head;
	uint64_t own_bytes; /* stored, of all that no other head reaches */
};

/* Zero, with marks.gc and progress, is ready. */
struct usage_scan {
	struct marks marks;
	struct progress *progress;
	/* Told of each block or page when the first volume reaches it; or NULL. */
	void (*found)(struct usage_scan *scan, const struct block_ptr *ptr, const char *volume);

	VEC(struct scanned_volume) volumes; /* by name */
	uint64_t shared_bytes;

	struct scanned_volume *current;
	struct table packs;
	VEC(struct scanned_pack *) all;
};

/* Waits. It reads every map at most three times, however many forks share it. */
int usage_scan_run(struct usage_scan *scan, struct err *err);
bool usage_scan_is_shared(const struct usage_scan *scan, struct block_addr addr);
void usage_scan_free(struct usage_scan *scan);
