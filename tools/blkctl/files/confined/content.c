/* Follows extent trees and indirect blocks with libext2fs, and checks what it finds. */
#include "tools/blkctl/files/confined/content.h"

#include <string.h>
#include <sys/stat.h>

#include "tools/blkctl/files/confined/channel.h"

struct mapping {
	struct content *content;
	const struct inode *inode;
	uint64_t next_block; /* in the file */
	uint64_t block_count;
};

/* Blocks that are used again and again could make a small disk describe an endless file. */
static void count_blocks(struct mapping *mapping, uint64_t fs_block, uint64_t count)
{
	struct fs *fs = mapping->inode->fs;
	uint64_t fs_blocks = ext2fs_blocks_count(fs->ext->super);

	mapping->block_count += count;
	if (fs_block == 0 || !range_fits(fs_block, count, fs_blocks))
		fs_damaged(fs, "inode %u has blocks outside the filesystem", mapping->inode->number);
	if (mapping->block_count > fs_blocks)
		fs_damaged(fs, "inode %u has more blocks than the filesystem", mapping->inode->number);
}

static void add_blocks(struct mapping *mapping, uint64_t block, uint64_t fs_block, uint64_t count,
		       bool is_written)
{
	struct content *content = mapping->content;
	uint64_t block_bytes = content->fs->ext->blocksize;
	struct run run = { block * block_bytes, fs_block * block_bytes, count * block_bytes };
	struct run *last = vec_last(&content->runs);

	count_blocks(mapping, fs_block, count);
	if (count == 0 || block < mapping->next_block)
		fs_damaged(content->fs, "the extents of inode %u overlap or are empty",
			   mapping->inode->number);
	mapping->next_block = block + count;
	if (!is_written || run.offset_bytes >= content->size_bytes)
		return;
	if (last && last->offset_bytes + last->len_bytes == run.offset_bytes &&
	    last->fs_offset_bytes + last->len_bytes == run.fs_offset_bytes)
		last->len_bytes += run.len_bytes;
	else
		vec_push(&content->runs, run);
}

static void map_extents(struct mapping *mapping)
{
	const struct inode *inode = mapping->inode;
	struct ext2_inode raw = inode->raw;
	ext2_extent_handle_t handle;
	struct ext2fs_extent extent;
	errcode_t code;

	fs_check(inode, ext2fs_extent_open2(inode->fs->ext, inode->number, &raw, &handle));
	for (code = ext2fs_extent_get(handle, EXT2_EXTENT_ROOT, &extent); code == 0;
	     code = ext2fs_extent_get(handle, EXT2_EXTENT_NEXT, &extent)) {
		if (extent.e_flags & EXT2_EXTENT_FLAGS_LEAF)
			add_blocks(mapping, extent.e_lblk, extent.e_pblk, extent.e_len,
				   !(extent.e_flags & EXT2_EXTENT_FLAGS_UNINIT));
		else if (!(extent.e_flags & EXT2_EXTENT_FLAGS_SECOND_VISIT))
			count_blocks(mapping, extent.e_pblk, 1);
	}
	fs_check(inode, code == EXT2_ET_EXTENT_NO_NEXT ? 0 : code);
	ext2fs_extent_free(handle);
}

/* An indirect block has a negative index. */
static int on_block(ext2_filsys ext, blk64_t *fs_block, e2_blkcnt_t index, blk64_t parent, int offset,
		    void *arg)
{
	(void)ext;
	(void)parent;
	(void)offset;
	if (index < 0)
		count_blocks(arg, *fs_block, 1);
	else
		add_blocks(arg, (uint64_t)index, *fs_block, 1, true);
	return 0;
}

static void read_inline(struct content *content, const struct inode *inode)
{
	struct ext2_inode raw = inode->raw;
	size_t len;

	fs_check(inode, ext2fs_inline_data_size(inode->fs->ext, inode->number, &len));
	fs_check(inode, ext2fs_inline_data_get(inode->fs->ext, inode->number, &raw,
					       buf_reserve(&content->inline_data, len), &len));
	content->inline_data.len = len;
}

void content_open(struct content *content, const struct inode *inode)
{
	const struct ext2_inode *raw = &inode->raw;
	struct mapping mapping = { content, inode };

	*content = (struct content){ .fs = inode->fs, .size_bytes = EXT2_I_SIZE(raw) };
	if (raw->i_flags & EXT4_ENCRYPT_FL)
		channel_fail("inode %u of %s is encrypted by the guest, and cannot be read", inode->number,
			     inode->fs->name);
	if (raw->i_flags & EXT4_INLINE_DATA_FL)
		read_inline(content, inode);
	else if (S_ISLNK(raw->i_mode) && content->size_bytes < sizeof(raw->i_block))
		buf_put(&content->inline_data, raw->i_block, sizeof(raw->i_block));
	else if (raw->i_flags & EXT4_EXTENTS_FL)
		map_extents(&mapping);
	else
		fs_check(inode, ext2fs_block_iterate3(inode->fs->ext, inode->number, BLOCK_FLAG_READ_ONLY,
						      NULL, on_block, &mapping));
}

void content_close(struct content *content)
{
	free(content->runs.items);
	buf_free(&content->inline_data);
}

struct piece content_piece(const struct content *content, uint64_t offset_bytes)
{
	uint64_t left_bytes = content->size_bytes - offset_bytes, skipped;
	size_t low = 0, high = content->runs.len;
	const struct run *run;

	if (offset_bytes < content->inline_data.len)
		return (struct piece){ PIECE_INLINE,
				       MIN(left_bytes, content->inline_data.len - offset_bytes) };
	while (low < high) {
		size_t middle = (low + high) / 2;

		run = &content->runs.items[middle];
		if (run->offset_bytes + run->len_bytes <= offset_bytes)
			low = middle + 1;
		else
			high = middle;
	}
	if (low == content->runs.len)
		return (struct piece){ PIECE_HOLE, left_bytes };
	run = &content->runs.items[low];
	if (offset_bytes < run->offset_bytes)
		return (struct piece){ PIECE_HOLE, run->offset_bytes - offset_bytes };
	skipped = offset_bytes - run->offset_bytes;
	return (struct piece){ PIECE_STORED, MIN(left_bytes, run->len_bytes - skipped),
			       run->fs_offset_bytes + skipped };
}

void content_read(const struct content *content, uint64_t offset_bytes, void *out, size_t len)
{
	for (size_t done = 0, part; done < len; done += part) {
		struct piece piece = content_piece(content, offset_bytes + done);
		uint8_t *to = (uint8_t *)out + done;

		part = MIN(len - done, piece.len_bytes);
		if (piece.kind == PIECE_STORED)
			fs_read(content->fs, piece.fs_offset_bytes, to, part);
		else if (piece.kind == PIECE_INLINE)
			memcpy(to, content->inline_data.data + offset_bytes + done, part);
		else
			memset(to, 0, part);
	}
}

void content_want(const struct inode *inode)
{
	AUTO_CONTENT struct content content;

	content_open(&content, inode);
	for (size_t i = 0; i < content.runs.len; i++) {
		const struct run *run = &content.runs.items[i];

		fs_want(inode->fs, run->fs_offset_bytes,
			MIN(run->len_bytes, content.size_bytes - run->offset_bytes));
	}
}

void content_read_link(const struct inode *inode, char target[PATH_MAX])
{
	AUTO_CONTENT struct content content;
	size_t len;

	content_open(&content, inode);
	len = MIN(content.size_bytes, PATH_MAX - 1);
	content_read(&content, 0, target, len);
	target[len] = '\0';
	if (len == 0 || strlen(target) != content.size_bytes)
		fs_damaged(inode->fs, "the symbolic link in inode %u has no valid target", inode->number);
}
