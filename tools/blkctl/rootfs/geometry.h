/* The arithmetic of a filesystem's size: what ext4 itself takes, and whether the files fit beside that. */
#pragma once

#include "tools/blkctl/rootfs/quota.h"

/* At this size, the copies of the group descriptors already take 200 MiB. */
#define ROOTFS_BYTES_MAX (16 * TIB)

enum {
	INODE_BYTES = 256,
	GROUP_BLOCKS = 8 * ROOTFS_BLOCK_BYTES /* one block of bitmap covers a group */
};

/* What the files take. */
struct demand {
	uint64_t inodes;
	uint64_t metadata_blocks; /* at most this many, for folders, symlinks, xattrs, extents and the config
				   */
	uint64_t data_blocks;
	uint64_t peak_data_blocks; /* before later layers removed files; the spool keeps no more than the size
				    */
};

struct geometry {
	uint64_t blocks;
	uint32_t groups, inodes_per_group;
	uint32_t journal_blocks; /* 0 for no journal */
	uint32_t align_blocks;	 /* the metadata and the data start at multiples of this */
	uint64_t gap_blocks;	 /* the most that backups of the superblock take, or leave unusable */
};

/* size_bytes is 0 for the default. If it is too small, the error says what size would do. */
int geometry_choose(uint64_t size_bytes, const struct demand *demand, struct geometry *out, struct err *err);
