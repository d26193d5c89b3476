/* Hands out blocks in rising order. libext2fs would put each near its inode, and so spread them out. */
#include "tools/blkctl/rootfs/ext4.h"

static errcode_t allocate(ext2_filsys fs, blk64_t *next, int flags, blk64_t max_count, blk64_t *first,
			  blk64_t *count)
{
	errcode_t code = ext2fs_new_range(fs, flags, *next, max_count, NULL, first, count);

	if (code)
		return code;
	*count = MIN(*count, max_count);
	ext2fs_block_alloc_stats_range(fs, *first, (blk_t)*count, 1);
	*next = *first + *count;
	return 0;
}

errcode_t allocate_some(ext2_filsys fs, blk64_t *next, blk64_t max_count, blk64_t *first, blk64_t *count)
{
	return allocate(fs, next, 0, max_count, first, count);
}

errcode_t allocate_all(ext2_filsys fs, blk64_t *next, blk64_t count, blk64_t *first)
{
	return allocate(fs, next, EXT2_NEWRANGE_MIN_LENGTH, count, first, &count);
}

errcode_t allocate_bitmaps(ext2_filsys fs, blk64_t *next)
{
	errcode_t code = 0;
	blk64_t block = 0;

	for (dgrp_t group = 0; group < fs->group_desc_count && !code; group++) {
		code = allocate_all(fs, next, 1, &block);
		ext2fs_block_bitmap_loc_set(fs, group, block);
	}
	for (dgrp_t group = 0; group < fs->group_desc_count && !code; group++) {
		code = allocate_all(fs, next, 1, &block);
		ext2fs_inode_bitmap_loc_set(fs, group, block);
	}
	return code;
}

errcode_t allocate_inode_tables(ext2_filsys fs, blk64_t *next, dgrp_t first_group, dgrp_t end_group)
{
	errcode_t code = 0;
	blk64_t block = 0;

	for (dgrp_t group = first_group; group < end_group && !code; group++) {
		code = allocate_all(fs, next, fs->inode_blocks_per_group, &block);
		ext2fs_inode_table_loc_set(fs, group, block);
		ext2fs_bg_flags_set(fs, group, EXT2_BG_INODE_ZEROED);
	}
	return code;
}
