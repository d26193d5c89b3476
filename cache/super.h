/*
 * The superblock says which node this cache file belongs to, and where its log starts. Both calls wait for
 * the disk.
 */
#pragma once

#include "cache/disk.h"

struct super {
	uint64_t identity; /* the node's id */
	uint64_t secret;   /* seeds the log's checksums, so that no guest's data can pass for a header */
	uint64_t serial;   /* of this version of the superblock */
	uint32_t boot;	   /* counts the daemon's starts */
	uint32_t segment_blocks;
	uint64_t tail_number;  /* of the log's oldest segment */
	uint32_t tail_segment; /* that segment's place in the file */
	uint64_t gap;	       /* see log_last_gap; saved because later batches hide a gap */
	uint64_t synced;       /* reclaim has moved data up to here, so a shorter log is damaged */
	uint32_t meta_boot;    /* the last boot that found RocksDB lost or unreadable */
	uint64_t store_sum;    /* as in struct cache, at the last start */
};

/* Returns -ENOENT for a file that was never formatted. */
int super_load(struct disk *disk, struct super *out, struct err *err);
/* Writes the superblock with the next serial. The caller must sync. */
int super_store(struct disk *disk, struct super *super);
