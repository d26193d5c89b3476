/*
 * A volume's durable snapshots. The index is a map of one leaf, whose 256 entries are blobs of records
 * chosen by a hash of the name. So a lookup takes two pages, and a change rewrites two, at any depth.
 * The calls that take an err wait.
 */
#pragma once

#include "blkd/map/update.h"
#include "blkd/types.h"

struct snapshot {
	char name[NAME_SIZE];
	struct id id, parent_id;
	char parent[REF_SIZE];
	uint64_t size_bytes, created_unix_ns, key_id;
	bool automatic;
	bool store_durability; /* of a part: its forks get that */
	struct map_root root, hot;
	char labels[LABELS_SIZE];
	uint8_t part_count; /* of a manifest */
	struct id parts[SANDBOX_PARTS_MAX];
};

void snapshot_encode(struct buf *out, const struct snapshot *snapshot);
void snapshot_decode(struct reader *in, struct snapshot *out);

/* -ENOENT, with no sentence, if there is none. */
int index_find(struct pages *pages, const struct map_root *index, const char *name, struct snapshot *out,
	       struct err *err);
/* In no order. */
int index_each(struct pages *pages, const struct map_root *index,
	       void (*visit)(void *arg, const struct snapshot *snapshot), void *arg, struct err *err);

/* The same for one blob. It never waits. */
int index_bucket_each(const struct page *page, void (*visit)(void *arg, const struct snapshot *snapshot),
		      void *arg, struct err *err);

struct index_change {
	const struct snapshot *snapshot;
	bool remove; /* the one of its name, if any; else it takes that one's place */
};

/* Applies the edits in order, and keeps *count right. Repeating them changes nothing. */
int index_update(struct map_writer *writer, struct map_root *index, uint64_t *count,
		 const struct index_change *index_changes, size_t change_count, struct err *err);
