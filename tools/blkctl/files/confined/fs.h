/*
 * The bytes and inodes of an ext2, ext3 or ext4 filesystem, as they would be after its journal had been
 * replayed. Offsets count from the start of the filesystem. Damage ends the job with a message.
 */
#pragma once

#include <sys/types.h>

#include <ext2fs/ext2fs.h>

#include "tools/blkctl/files/confined/disk.h"
#include "tools/blkctl/files/confined/journal.h"

struct fs {
	ext2_filsys ext; /* for libext2fs, whose reads come to fs_read */
	const char *name;
	struct disk *disk;
	uint64_t start_bytes, len_bytes; /* of its partition, on the disk */
	struct journal journal;
	/* Gives the offset of a block of the journal. It takes journal.source.arg. */
	uint64_t (*locate_in_journal)(void *arg, uint32_t block);
};

struct inode {
	struct fs *fs;
	ext2_ino_t number; /* 0 for none */
	struct ext2_inode raw;
	struct timespec modified;
};

_Noreturn void fs_damaged(const struct fs *fs, const char *format, ...) PRINTF_LIKE(2, 3);
/* Ends the job if a call of libext2fs on this inode has failed. */
void fs_check(const struct inode *inode, errcode_t code);

void fs_read(struct fs *fs, uint64_t offset_bytes, void *out, size_t len);
/* See disk_want. */
void fs_want(struct fs *fs, uint64_t offset_bytes, uint64_t len_bytes);
/* Returns the offset on the disk of these bytes, and reduces *len_bytes to those that lie together there. */
uint64_t fs_locate(const struct fs *fs, uint64_t offset_bytes, uint64_t *len_bytes);

uint64_t fs_inode_offset(const struct fs *fs, ext2_ino_t number);
/* The result has a valid type and a possible size. */
struct inode fs_inode(struct fs *fs, ext2_ino_t number);
