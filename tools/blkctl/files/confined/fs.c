/* Lays the journal's copies over the disk's blocks. */
#include "tools/blkctl/files/confined/fs.h"

#include <inttypes.h>
#include <stdarg.h>
#include <string.h>

#include "tools/blkctl/files/confined/channel.h"
#include "tools/blkctl/files/entry.h"

void fs_damaged(const struct fs *fs, const char *format, ...)
{
	struct err detail;
	va_list args;

	va_start(args, format);
	vsnprintf(detail.text, sizeof(detail.text), format, args);
	va_end(args);
	channel_fail("the filesystem of %s is damaged: %s", fs->name, detail.text);
}

void fs_check(const struct inode *inode, errcode_t code)
{
	if (code)
		fs_damaged(inode->fs, "inode %u: %s", inode->number, error_message(code));
}

/* Returns the journal's copy of the block at this offset, or NULL. Reduces *len_bytes to where that holds. */
static const struct journal_copy *find_copy(const struct fs *fs, uint64_t offset_bytes, uint64_t *len_bytes)
{
	uint64_t block_bytes = fs->journal.source.block_bytes;
	const struct journal_copy *copy;
	bool is_here;

	if (!range_fits(offset_bytes, *len_bytes, fs->len_bytes))
		fs_damaged(fs, "it refers to a block beyond its end");
	copy = fs->journal.copies.len ? journal_find(&fs->journal, offset_bytes / block_bytes) : NULL;
	if (!copy || copy->fs_block > fs->len_bytes / block_bytes)
		return NULL;
	is_here = copy->fs_block == offset_bytes / block_bytes;
	*len_bytes = MIN(*len_bytes, (copy->fs_block + is_here) * block_bytes - offset_bytes);
	return is_here ? copy : NULL;
}

uint64_t fs_locate(const struct fs *fs, uint64_t offset_bytes, uint64_t *len_bytes)
{
	const struct journal_source *source = &fs->journal.source;
	const struct journal_copy *copy = find_copy(fs, offset_bytes, len_bytes);

	if (copy)
		offset_bytes = fs->locate_in_journal(source->arg, copy->journal_block) +
			       offset_bytes % source->block_bytes;
	return fs->start_bytes + offset_bytes;
}

void fs_read(struct fs *fs, uint64_t offset_bytes, void *out, size_t len)
{
	static uint8_t block[EXT2_MAX_BLOCK_SIZE];

	for (uint64_t done = 0, part; done < len; done += part) {
		uint64_t at = offset_bytes + done;
		const struct journal_copy *copy;

		part = len - done;
		copy = find_copy(fs, at, &part);
		if (!copy)
			disk_read(fs->disk, fs->start_bytes + at, (uint8_t *)out + done, part);
		else if (journal_read(&fs->journal, copy, block))
			memcpy((uint8_t *)out + done, block + at % fs->journal.source.block_bytes, part);
		else
			fs_damaged(fs, "the journal's copy of block %" PRIu64 " does not match its checksum",
				   copy->fs_block);
	}
}

void fs_want(struct fs *fs, uint64_t offset_bytes, uint64_t len_bytes)
{
	for (uint64_t done = 0, part; done < len_bytes; done += part) {
		uint64_t on_disk;

		part = len_bytes - done;
		on_disk = fs_locate(fs, offset_bytes + done, &part);
		disk_want(fs->disk, on_disk, part);
	}
}

uint64_t fs_inode_offset(const struct fs *fs, ext2_ino_t number)
{
	const struct ext2_super_block *super = fs->ext->super;
	uint32_t group = (number - 1) / super->s_inodes_per_group,
		 index = (number - 1) % super->s_inodes_per_group;

	if (number == 0 || group >= fs->ext->group_desc_count)
		fs_damaged(fs, "it refers to inode %u, which does not exist", number);
	return ext2fs_inode_table_loc(fs->ext, group) * fs->ext->blocksize +
	       (uint64_t)index * EXT2_INODE_SIZE(super);
}

struct inode fs_inode(struct fs *fs, ext2_ino_t number)
{
	struct inode inode = { .fs = fs, .number = number };
	struct ext2_inode_large large = { 0 };
	size_t extra_bytes = offsetof(struct ext2_inode_large, i_atime_extra) - EXT2_GOOD_OLD_INODE_SIZE;
	uint32_t extra;

	fs_check(&inode, ext2fs_read_inode_full(fs->ext, number, (struct ext2_inode *)&large, sizeof(large)));
	memcpy(&inode.raw, &large, sizeof(inode.raw));
	if (!file_type_of(large.i_mode) || large.i_links_count == 0)
		fs_damaged(fs, "inode %u has a name, but is not in use", number);
	/* A file has at most 2^32 blocks. */
	if (EXT2_I_SIZE(&large) > (uint64_t)fs->ext->blocksize << 32)
		fs_damaged(fs, "inode %u has the impossible size of %llu bytes", number, EXT2_I_SIZE(&large));
	/* The extra field has two more bits of seconds, and then the nanoseconds. */
	extra = large.i_extra_isize >= extra_bytes ? large.i_mtime_extra : 0;
	inode.modified.tv_sec = (int32_t)large.i_mtime + ((time_t)(extra & 3) << 32);
	inode.modified.tv_nsec = (long)MIN(extra >> 2, NS_PER_S - 1);
	return inode;
}
