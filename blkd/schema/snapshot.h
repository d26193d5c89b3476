/*
 * The stored record of a snapshot, and the blobs of such records that are the shards of a volume's index of
 * snapshots. blkd/map/snapshot_index.h looks records up and changes them. Nothing here waits.
 */
#pragma once

#include "blkd/schema/page.h"
#include "blkd/types.h"

/* A volume's limits and its schedule of automatic snapshots. Each is 0 for none. */
struct disk_policy {
	uint64_t iops_limit, bandwidth_limit_bytes, dirty_limit_bytes, snapshot_every_ns, snapshot_keep;
};

struct disk_policy disk_policy_of(const struct settings *settings);
void disk_policy_apply(const struct disk_policy *policy, struct settings *settings);

struct snapshot {
	char name[NAME_SIZE];
	struct id id, parent_id;
	char parent[REF_SIZE];
	uint64_t size_bytes, created_unix_ns, key_id;
	bool automatic;
	bool store_durability;	   /* in a part of a sandbox snapshot: its forks get DURABILITY_STORE */
	bool no_dedup;		   /* in a part likewise: its forks get this setting */
	struct map_root root, hot; /* the map of the data, and the hot set */
	struct disk_policy
		policy; /* in a part: its disk's, which the forks of the whole sandbox snapshot get */
	char labels[LABELS_SIZE];
	uint8_t part_count; /* in the manifest of a sandbox snapshot: how many parts it has */
	struct id parts[SANDBOX_PARTS_MAX];
};

void snapshot_encode(struct buf *out, const struct snapshot *snapshot);
void snapshot_decode(struct reader *in, struct snapshot *out);

/* Appends an encoded record to a shard. */
void index_record_put(struct buf *out, const void *record, size_t len);
/* Yields a shard's next record, still encoded, and its name. False at the end, or if blob->bad is set. */
bool index_record_next(struct reader *blob, struct reader *record, char name[NAME_SIZE]);
/* Sets err to say that the index is malformed, and returns -EBADMSG. */
int index_malformed(struct err *err);
/* Decodes and visits every record of a shard. */
int index_shard_each(const struct page *page, void (*visit)(void *arg, const struct snapshot *snapshot),
		     void *arg, struct err *err);
