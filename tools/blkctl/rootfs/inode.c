/* Writes one node: its inode, its blocks, the extents that map them, and its xattrs. */
#include <string.h>
#include <unistd.h>

#include "base/check.h"
#include "tools/blkctl/rootfs/ext4.h"

#define BLOCK ROOTFS_BLOCK_BYTES
/* Seconds have 34 bits, and begin in 1901. */
#define SECONDS_MIN ((int64_t)INT32_MIN)
#define SECONDS_MAX (SECONDS_MIN + (INT64_C(1) << 34) - 1)

enum {
	EXTRA_INODE_BYTES = sizeof(struct ext2_inode_large) - EXT2_GOOD_OLD_INODE_SIZE,
	/* What the inode has left for xattrs, after their magic number and end mark. */
	INLINE_XATTR_BYTES = INODE_BYTES - sizeof(struct ext2_inode_large) - 8,
	INLINE_TARGET_BYTES = EXT2_N_BLOCKS * 4 - 1,
	INLINE_EXTENTS = 4,
	/*
	 * A block of the extent tree is at least half full, which is 170. The rest is for the levels above.
	 */
	EXTENTS_PER_BLOCK_MIN = 160
};

/* An inode that is being written. */
struct file {
	struct writer *writer;
	ext2_ino_t number;
	union {
		struct ext2_inode inode;
		struct ext2_inode_large large;
		uint8_t bytes[INODE_BYTES];
	};
	ext2_extent_handle_t extents; /* NULL if it has none */
};

static uint64_t extent_tree_blocks(uint64_t runs, uint64_t blocks)
{
	/*
	 * Within one group's length, a run can be split by the longest extent and by a backup of the
	 * superblock.
	 */
	uint64_t extents = runs + 2 * div_round_up(blocks, GROUP_BLOCKS / 2);

	return extents > INLINE_EXTENTS ? extents / EXTENTS_PER_BLOCK_MIN + 3 : 0;
}

uint64_t inode_metadata_blocks(const struct node *node)
{
	const struct attributes *attributes = &node->attributes;
	uint64_t blocks = attributes_xattr_bytes(attributes) > INLINE_XATTR_BYTES;

	if (S_ISDIR(attributes->mode)) {
		AUTO_BUF struct buf encoded = { 0 };

		directory_encode(node, &encoded);
		return blocks + encoded.len / BLOCK + extent_tree_blocks(1, encoded.len / BLOCK);
	}
	if (S_ISLNK(attributes->mode))
		return blocks + (strlen(attributes->target) > INLINE_TARGET_BYTES);
	return blocks + extent_tree_blocks(node->content.runs.len, node->content.block_count);
}

static errcode_t write_raw(const struct writer *writer, blk64_t block, const void *data, size_t len)
{
	for (size_t done = 0; done < len;) {
		ssize_t written = pwrite(writer->fd, (const char *)data + done, len - done,
					 (off_t)(block * BLOCK + done));

		if (written < 0)
			return errno;
		done += (size_t)written;
	}
	return 0;
}

static errcode_t open_extents(struct file *file, uint64_t size_bytes)
{
	ext2_filsys fs = file->writer->fs;

	return ext2fs_inode_size_set(fs, &file->inode, (ext2_off64_t)size_bytes)
		       ?: ext2fs_extent_open2(fs, file->number, &file->inode, &file->extents);
}

/* Extents must be appended in the order of their place in the file. */
static errcode_t append_extent(struct file *file, blk64_t index, blk64_t first, blk64_t count)
{
	struct ext2fs_extent extent = { .e_pblk = first, .e_lblk = index, .e_len = (uint32_t)count };

	return ext2fs_extent_insert(file->extents, EXT2_EXTENT_INSERT_AFTER, &extent) ?:
		       ext2fs_extent_fix_parents(file->extents) ?:
		       ext2fs_iblk_add_blocks(file->writer->fs, &file->inode, count);
}

static errcode_t copy_blocks(struct writer *writer, uint64_t from, blk64_t to, blk64_t count)
{
	errcode_t code = 0;

	for (blk64_t done = 0, piece; done < count && !code; done += piece) {
		piece = MIN(count - done, WRITER_CHUNK_BLOCKS);
		code = -spool_read(writer->spool, from + done, piece, writer->chunk)
			       ?: write_raw(writer, to + done, writer->chunk, piece * BLOCK);
	}
	return code;
}

static errcode_t write_data(struct file *file, const struct node *node)
{
	struct writer *writer = file->writer;
	uint64_t from = node->content.spool_block;
	errcode_t code = open_extents(file, node->attributes.size_bytes);

	for (size_t i = 0; i < node->content.runs.len; i++) {
		struct block_run run = node->content.runs.items[i];

		for (blk64_t done = 0, first, count = 0; done < run.count && !code;
		     done += count, from += count)
			code = allocate_some(writer->fs, &writer->next_data,
					     MIN(run.count - done, EXT_INIT_MAX_LEN), &first, &count) ?:
				       append_extent(file, run.first + done, first, count) ?:
				       copy_blocks(writer, from, first, count);
	}
	return code;
}

/* Counts ".", the folder's name and each subfolder's "..". 1 stands for more than fit. */
static uint16_t folder_link_count(const struct node *folder)
{
	size_t count = 2;

	list_each(child, &folder->children, struct dentry, in_parent)
		count += S_ISDIR(child->node->attributes.mode);
	return count > EXT2_LINK_MAX ? 1 : (uint16_t)count;
}

static errcode_t write_folder(struct file *file, const struct node *folder)
{
	struct writer *writer = file->writer;
	AUTO_BUF struct buf encoded = { 0 };
	blk64_t total, first = 0, count = 0;
	errcode_t code;

	directory_encode(folder, &encoded);
	total = encoded.len / BLOCK;
	file->inode.i_links_count = folder_link_count(folder);
	file->inode.i_flags |= total > 1 ? EXT2_INDEX_FL : 0;
	code = open_extents(file, encoded.len);
	for (blk64_t done = 0; done < total && !code; done += count) {
		code = allocate_some(writer->fs, &writer->next_metadata, MIN(total - done, EXT_INIT_MAX_LEN),
				     &first, &count)
			       ?: append_extent(file, done, first, count);
		for (blk64_t i = 0; i < count && !code; i++)
			code = ext2fs_write_dir_block4(writer->fs, first + i,
						       encoded.data + (done + i) * BLOCK, 0, file->number);
	}
	return code;
}

/* Stores the bytes in consecutive blocks among the metadata. */
static errcode_t write_bytes(struct file *file, const void *data, size_t len, blk64_t *first)
{
	struct writer *writer = file->writer;
	blk64_t count = div_round_up(len, BLOCK);

	return open_extents(file, len) ?: allocate_all(writer->fs, &writer->next_metadata, count, first) ?:
		       append_extent(file, 0, *first, count) ?: write_raw(writer, *first, data, len);
}

static errcode_t write_symlink(struct file *file, const char *target)
{
	size_t len = strlen(target);
	blk64_t first;

	if (len > INLINE_TARGET_BYTES)
		return write_bytes(file, target, len, &first);
	memcpy(file->inode.i_block, target, len);
	file->inode.i_size = (uint32_t)len;
	return 0;
}

/* Numbers that fit in a byte each have an older encoding, in another word. */
static void set_device(struct ext2_inode *inode, uint32_t major, uint32_t minor)
{
	if (major <= UINT8_MAX && minor <= UINT8_MAX)
		inode->i_block[0] = major << 8 | minor;
	else
		inode->i_block[1] = (minor >> 8) << 20 | major << 8 | (minor & UINT8_MAX);
}

/* All four times are the mtime, so that the result does not depend on when the input was made or read. */
static void set_times(struct ext2_inode_large *inode, struct timespec time)
{
	int64_t seconds = MIN(MAX(time.tv_sec, SECONDS_MIN), SECONDS_MAX);
	uint32_t epoch = (uint32_t)((seconds - SECONDS_MIN) >> 32);

	inode->i_mtime = inode->i_atime = inode->i_ctime = inode->i_crtime = (uint32_t)seconds;
	inode->i_mtime_extra = inode->i_atime_extra = inode->i_ctime_extra = inode->i_crtime_extra =
		(uint32_t)((uint64_t)time.tv_nsec % NS_PER_S) << EXT4_EPOCH_BITS | epoch;
}

static void set_attributes(struct file *file, const struct attributes *attributes)
{
	file->inode.i_mode = (uint16_t)attributes->mode;
	file->inode.i_uid = (uint16_t)attributes->uid;
	file->inode.i_gid = (uint16_t)attributes->gid;
	ext2fs_set_i_uid_high(file->inode, (uint16_t)(attributes->uid >> 16));
	ext2fs_set_i_gid_high(file->inode, (uint16_t)(attributes->gid >> 16));
	file->large.i_extra_isize = EXTRA_INODE_BYTES;
	set_times(&file->large, attributes->mtime);
	if (S_ISCHR(attributes->mode) || S_ISBLK(attributes->mode))
		set_device(&file->inode, attributes->device_major, attributes->device_minor);
}

static errcode_t save(struct file *file)
{
	return ext2fs_write_inode_full(file->writer->fs, file->number, &file->inode, INODE_BYTES);
}

static errcode_t write_xattrs(ext2_filsys fs, const struct node *node)
{
	struct ext2_xattr_handle *handle;
	errcode_t code = ext2fs_xattrs_open(fs, node->inode, &handle);

	if (code)
		return code;
	for (size_t i = 0; i < node->attributes.xattrs.len && !code; i++) {
		const struct xattr *xattr = &node->attributes.xattrs.items[i];

		code = ext2fs_xattr_set(handle, xattr->name, xattr->value, xattr->len);
	}
	ext2fs_xattrs_close(&handle);
	return code;
}

errcode_t inode_write(struct writer *writer, const struct node *node)
{
	struct file file = { .writer = writer, .number = node->inode, .bytes = { 0 } };
	mode_t mode = node->attributes.mode;
	errcode_t code;

	ASSERT(node->name_count > 0 && node->name_count <= EXT2_LINK_MAX);
	ext2fs_inode_alloc_stats2(writer->fs, node->inode, 1, S_ISDIR(mode));
	set_attributes(&file, &node->attributes);
	file.inode.i_links_count = (uint16_t)node->name_count;
	/* Saved early too, because libext2fs reads the inode to compute the checksums of its blocks. */
	code = save(&file);
	if (!code && S_ISREG(mode))
		code = write_data(&file, node);
	else if (!code && S_ISDIR(mode))
		code = write_folder(&file, node);
	else if (!code && S_ISLNK(mode))
		code = write_symlink(&file, node->attributes.target);
	ext2fs_extent_free(file.extents);
	return code ?: save(&file) ?: node->attributes.xattrs.len ? write_xattrs(writer->fs, node) : 0;
}

errcode_t inode_write_boot_loader(struct writer *writer, const struct buf *bytes, blk64_t *first)
{
	struct file file = { .writer = writer, .number = EXT2_BOOT_LOADER_INO, .bytes = { 0 } };
	errcode_t code;

	set_attributes(&file, &(struct attributes){ .mode = S_IFREG | 0400 });
	file.inode.i_links_count = 1;
	code = save(&file) ?: write_bytes(&file, bytes->data, bytes->len, first);
	ext2fs_extent_free(file.extents);
	return code ?: save(&file);
}
