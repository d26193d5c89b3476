/* Tells what a disk or a partition holds, from its first blocks. The bytes are not trusted. */
#pragma once

#include "client/partitions.h"

enum filesystem {
	FILESYSTEM_UNKNOWN,
	FILESYSTEM_EXT4, /* or ext2 or ext3, which the same driver serves */
	FILESYSTEM_XFS,
	FILESYSTEM_BTRFS,
};

enum {
	LABEL_TEXT_SIZE = 257, /* btrfs has the longest labels */
};

struct superblock {
	enum filesystem type;
	const char *driver;  /* the name that mount(2) takes, or NULL if the type is unknown */
	const char *content; /* as signature_find names it, whatever the type */
	char uuid[UUID_TEXT_SIZE], label[LABEL_TEXT_SIZE];
	uint64_t size_bytes; /* of this device's share, if the filesystem has several */
	uint32_t block_bytes;
	uint8_t xfs_inode_percent;
	uint64_t btrfs_device_id;
};

/* A device that cannot be read is of unknown type. For ext4 and xfs, only the first 4 KiB are read. */
struct superblock superblock_read(const char *device);
