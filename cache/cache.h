/*
 * The node's local storage as a whole: opens the log and the read cache, which share one file. It belongs to
 * the loop of the fiber that opens it, and is never freed. Every call here may wait.
 */
#pragma once

#include "base/grace.h"
#include "cache/log.h"
#include "cache/read_cache.h"

struct cache_config {
	struct disk *disk;
	struct meta *meta;
	uint64_t size_bytes;
	uint32_t segment_blocks; /* for a new file; 0 picks the default */
	const struct device_config *devices;
	size_t device_count;
};

struct cache {
	struct disk *disk;
	struct meta *meta;
	struct log *log;
	struct read_cache *read_cache;
	uint64_t identity;  /* random, and fixed when the file is made */
	uint64_t store_sum; /* set before cache_start, which saves it for `blkd --check` */
	bool meta_was_lost; /* this start has to do without RocksDB's records of the log */
	struct space space;
	struct devices devices;
	struct cache_disks disks; /* for the loop's thread */
	uint64_t file_bytes;
	struct grace
		grace; /* for all that queue threads look up: entries, deltas, map pages and the read cache */
};

/* Formats a new file, or recovers an old one. The log can then be read and replayed, but not written. */
int cache_open(const struct cache_config *config, struct cache *cache, struct err *err);
/*
 * Drops the entries that were not replayed, makes the recovered log durable, and lets it be written. If the
 * configured size is less than the file's, it also moves the log and shrinks the file.
 */
int cache_start(struct cache *cache, struct err *err);
/* The size of the cache file and of the devices in use. It does not wait. */
uint64_t cache_capacity_bytes(const struct cache *cache);
/* Before a stop: syncs the log and brings RocksDB up to date, so that the next start is quick. */
void cache_settle(struct cache *cache);
