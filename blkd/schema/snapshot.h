/* The stored record of a snapshot, and the blobs of such records that make up an index of snapshots. */
#pragma once

#include "blkd/schema/page.h"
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

void index_record_put(struct buf *out, const void *record, size_t len);
bool index_record_next(struct reader *blob, struct reader *record, char name[NAME_SIZE]);
int index_malformed(struct err *err);
/* The same for one blob. It never waits. */
int index_shard_each(const struct page *page, void (*visit)(void *arg, const struct snapshot *snapshot),
		     void *arg, struct err *err);
