/*
 * A volume's durable snapshots. The index is a map of one leaf, whose 256 entries are blobs of records
 * chosen by a hash of the name. So a lookup takes two pages, and a change rewrites two, at any depth.
 * The calls that take an err wait.
 */
#pragma once

#include "blkd/map/update.h"
#include "blkd/schema/snapshot.h"

/* -ENOENT, with no sentence, if there is none. */
int index_find(struct pages *pages, const struct map_root *index, const char *name, struct snapshot *out,
	       struct err *err);
/* In no order. */
int index_each(struct pages *pages, const struct map_root *index,
	       void (*visit)(void *arg, const struct snapshot *snapshot), void *arg, struct err *err);

struct index_change {
	const struct snapshot *snapshot;
	bool remove; /* the one of its name, if any; else it takes that one's place */
};

/* Applies the edits in order, and keeps *count right. Repeating them changes nothing. */
int index_update(struct map_writer *writer, struct map_root *index, uint64_t *count,
		 const struct index_change *index_changes, size_t change_count, struct err *err);
