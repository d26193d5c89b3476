/*
 * Reads and changes the index of a volume's durable snapshots. The index is a map of one leaf, whose 256
 * entries are shards: blobs of records, chosen by a hash of the snapshot's name. So a lookup reads two pages
 * and a change rewrites two, however many snapshots there are. Every call may wait for pages.
 */
#pragma once

#include "blkd/map/update.h"
#include "blkd/schema/snapshot.h"

/* Returns -ENOENT, and leaves err alone, if there is no snapshot of that name. */
int index_find(struct pages *pages, const struct map_root *index, const char *name, struct snapshot *out,
	       struct err *err);
/* Visits every snapshot, in no particular order. */
int index_each(struct pages *pages, const struct map_root *index,
	       void (*visit)(void *arg, const struct snapshot *snapshot), void *arg, struct err *err);

struct index_change {
	const struct snapshot *snapshot;
	/* Remove the record with this snapshot's name, if there is one. Otherwise add or replace it. */
	bool remove;
};

/*
 * Applies the changes in order, and adjusts *count, the number of records. Applying them twice is harmless.
 */
int index_update(struct map_writer *writer, struct map_root *index, uint64_t *count,
		 const struct index_change *index_changes, size_t change_count, struct err *err);
