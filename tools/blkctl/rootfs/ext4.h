/*
 * Writes the tree as ext4, with libext2fs. The filesystem is filled from the front:
 *
 *   superblock and descriptors | all bitmaps | inode tables in use | metadata | journal | data | other tables
 *
 * So all that a mount or a lookup reads is in a few runs at the start. The journal and the unused inodes are
 * never written. They are holes, and are marked as zeroed so that the guest does not write them either.
 */
#pragma once

#include <ext2fs/ext2fs.h>

#include "client/image_config.h"
#include "tools/blkctl/rootfs/geometry.h"
#include "tools/blkctl/rootfs/tree.h"

struct writer {
	ext2_filsys fs;
	struct spool *spool;
	int fd;		       /* the raw file, for the blocks that need not pass through libext2fs */
	blk64_t next_metadata; /* where to look for the next free block of each kind */
	blk64_t next_data;
	uint8_t *chunk; /* of WRITER_CHUNK_BLOCKS */
};

enum {
	WRITER_CHUNK_BLOCKS = 256
};

/* ext4.c */
int ext4_write(struct tree *tree, const struct image_config *config, const char *raw_path, struct err *err);

/* allocate.c. Like the functions below, these return libext2fs's codes, which include positive errnos. */
/* Takes up to max_count consecutive blocks, at or after *next, and moves *next past them. */
errcode_t allocate_some(ext2_filsys fs, blk64_t *next, blk64_t max_count, blk64_t *first, blk64_t *count);
/* The same for exactly `count` consecutive blocks. */
errcode_t allocate_all(ext2_filsys fs, blk64_t *next, blk64_t count, blk64_t *first);
/* Places the bitmaps of all groups. */
errcode_t allocate_bitmaps(ext2_filsys fs, blk64_t *next);
errcode_t allocate_inode_tables(ext2_filsys fs, blk64_t *next, dgrp_t first_group, dgrp_t end_group);

/* inode.c */
/* An upper bound on the blocks that inode_write takes for anything but data. */
uint64_t inode_metadata_blocks(const struct node *node);
errcode_t inode_write(struct writer *writer, const struct node *node);
/* Stores bytes in consecutive blocks that the boot loader's inode owns, and says where they start. */
errcode_t inode_write_boot_loader(struct writer *writer, const struct buf *bytes, blk64_t *first);

/* directory.c */
/* Appends a folder's blocks, without their checksums. The result has an index if it is over one block. */
void directory_encode(const struct node *folder, struct buf *out);
/* The seed of the hashes of names. */
extern const uint32_t directory_hash_seed[4];
