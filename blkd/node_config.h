/*
 * Everything that a node is made from. The daemon fills it in from its options, and the simulator from a
 * seed.
 */
#pragma once

#include "blkd/pack/peer_link.h"
#include "blkd/schema/keyring.h"
#include "blkd/types.h"
#include "cache/disk.h"
#include "cache/meta.h"
#include "objstore/store.h"

struct node;

/*
 * How much space map pages may take in RocksDB: a 32nd of the cache's size, but at least 64 MiB. A page takes
 * a few bytes for each block, so that is enough for maps that span far more than the cache holds.
 */
static inline uint64_t pages_on_disk_bytes(uint64_t cache_bytes)
{
	return MAX(cache_bytes / 32, 64 * MIB);
}

/* A thread that serves disks beside the node's own. Its loop is running already. */
struct queue_thread {
	struct loop *loop;
	struct disk *disk;		   /* its handle on the cache file */
	struct disk *devices[DEVICES_MAX]; /* and on each of the node's devices that has a disk */
};

/* Whatever it points to must outlive the node. */
struct node_config {
	const char *name;
	const char *zone; /* or NULL */
	const char *url;  /* at which peers reach this node; or NULL */
	const char *store_url;
	bool store_is_embedded; /* the store lies in the data directory, and moves with it */
	bool read_only;		/* the node only reads the store, and is no member of it */
	const char *socket_dir; /* an existing folder for the sockets of attachments without a path */
	struct file_times files;
	struct disk *disk;
	const struct device_config *devices;
	size_t device_count;
	const struct queue_thread *queue_threads;
	size_t queue_thread_count; /* with none, the node's own thread serves every disk */
	struct meta *meta;
	struct store *store;
	const struct keyring *keyring;
	struct tenants *tenants;	 /* or NULL */
	struct peer_link *peer_link;	 /* or NULL */
	uint64_t cache_bytes;		 /* at most the disk's size; if less, the disk is shrunk */
	uint64_t checkpoint_interval_ns; /* 0: only on demand and under log pressure */
	uint64_t gc_interval_ns;	 /* 0: only on demand */
	uint64_t gc_grace_ns;		 /* for scheduled runs */

	uint64_t map_memory_bytes, gc_memory_bytes;
	uint64_t summaries_bytes; /* in RocksDB, for one generation of the collector's summaries */
	uint64_t upload_memory_bytes, read_memory_bytes; /* 0: no bound */

	/* 0 picks the default. Tests make these small. */
	uint64_t hot_bytes, event_memory_bytes;
	uint32_t segment_blocks, pack_blocks, frame_blocks;
	/* Sizes of pools: fetches, requests to the store and commits under way. See base/fair.h. */
	uint32_t fetch_slots, store_slots, commit_slots;
	uint64_t fetch_memory_bytes; /* for the replies and decoded frames of fetches under way */
};
