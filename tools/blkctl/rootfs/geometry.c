/*
 * Every figure is an upper bound, so a filesystem that fits here cannot run out of room while it is written.
 */
#include "tools/blkctl/rootfs/geometry.h"

#include <inttypes.h>

#include "base/units.h"

#define BLOCK ROOTFS_BLOCK_BYTES
/* Volumes are thin, so free space costs nothing until it is used. */
#define DEFAULT_FREE_BYTES (16 * GIB)
#define DEFAULT_FREE_INODES 1000000

enum {
	INODES_PER_BLOCK = BLOCK / INODE_BYTES,
	DESCRIPTORS_PER_BLOCK = BLOCK / 64,
	/* One inode for 16 KiB, as mke2fs gives. Groups that are added later get as many as the first. */
	USUAL_INODES_PER_GROUP = GROUP_BLOCKS / 4,
	INODES_PER_GROUP_MAX = GROUP_BLOCKS,
	/* The least that Linux accepts, and what mke2fs gives to 16 GiB. */
	JOURNAL_BLOCKS_MIN = 1024,
	JOURNAL_BLOCKS_MAX = 32768,
	/* libext2fs drops a last group that is not this much larger than its own tables. */
	LAST_GROUP_SPARE_BLOCKS = 50,
	/* Similar images then put the same file at the same place, and so share blocks of inodes too. */
	ALIGN_BLOCKS = 4096
};

/* Group 0 has the superblock, and group 1 and the powers of 3, 5 and 7 have its backups. */
static uint64_t count_superblocks(uint32_t groups)
{
	uint64_t count = groups > 1 ? 2 : 1;

	for (uint64_t base = 3; base <= 7; base += 2)
		for (uint64_t group = base; group < groups; group *= base)
			count++;
	return count;
}

static uint64_t superblock_blocks(uint32_t groups)
{
	return 1 + div_round_up(groups, DESCRIPTORS_PER_BLOCK);
}

static struct geometry lay_out(uint64_t blocks, uint64_t wanted_inodes)
{
	struct geometry out = { .blocks = blocks, .groups = (uint32_t)div_round_up(blocks, GROUP_BLOCKS) };
	uint64_t per_group =
		MAX(MIN(blocks, USUAL_INODES_PER_GROUP), div_round_up(wanted_inodes, out.groups));
	uint64_t table_blocks = div_round_up(MIN(per_group, INODES_PER_GROUP_MAX), INODES_PER_BLOCK);
	uint64_t last_blocks = blocks % GROUP_BLOCKS;

	if (out.groups > 1 && last_blocks &&
	    last_blocks < 2 + table_blocks + superblock_blocks(out.groups) + LAST_GROUP_SPARE_BLOCKS)
		return lay_out(blocks - last_blocks, wanted_inodes);
	out.inodes_per_group = (uint32_t)(table_blocks * INODES_PER_BLOCK);
	if (blocks >= 2 * JOURNAL_BLOCKS_MIN)
		out.journal_blocks = (uint32_t)MIN(MAX(blocks / 64, JOURNAL_BLOCKS_MIN), JOURNAL_BLOCKS_MAX);
	out.align_blocks = blocks * BLOCK >= DEFAULT_FREE_BYTES ? ALIGN_BLOCKS : 1;
	/* An inode table must be in one piece, so a backup that is in its way leaves a gap before it. */
	out.gap_blocks = (count_superblocks(out.groups) - 1) * (superblock_blocks(out.groups) + table_blocks);
	return out;
}

static uint64_t used_blocks(const struct geometry *geometry, const struct demand *demand)
{
	uint64_t group_blocks = 2 + geometry->inodes_per_group / INODES_PER_BLOCK;

	/* Gaps count twice, because the room that is set aside for the metadata allows for all of them. */
	return superblock_blocks(geometry->groups) + geometry->groups * group_blocks +
	       2 * geometry->gap_blocks + geometry->journal_blocks + 2 * geometry->align_blocks +
	       LAST_GROUP_SPARE_BLOCKS + demand->metadata_blocks + demand->data_blocks;
}

/* Returns how many more blocks the filesystem needs at the least, which is 0 if the demand fits. */
static uint64_t shortfall(uint64_t size_bytes, const struct demand *demand, uint64_t free_blocks,
			  struct geometry *out)
{
	uint64_t needed;

	if (size_bytes < BLOCK)
		return 1;
	/* A tree of many small files is likely to gain more of them. */
	*out = lay_out(size_bytes / BLOCK,
		       demand->inodes + (free_blocks ? DEFAULT_FREE_INODES : demand->inodes));
	needed = MAX(used_blocks(out, demand) + free_blocks, demand->peak_data_blocks);
	if (needed > out->blocks)
		return needed - out->blocks;
	return (uint64_t)out->groups * out->inodes_per_group < demand->inodes;
}

/* Returns a multiple of `unit`, from size_bytes upwards, at which the demand fits. */
static uint64_t grow_to_fit(uint64_t size_bytes, uint64_t unit, const struct demand *demand,
			    uint64_t free_blocks, struct geometry *out)
{
	uint64_t missing = 0;

	do
		size_bytes = roundup(size_bytes + missing * BLOCK, unit);
	while ((missing = shortfall(size_bytes, demand, free_blocks, out)));
	return size_bytes;
}

int geometry_choose(uint64_t size_bytes, const struct demand *demand, struct geometry *out, struct err *err)
{
	if (!size_bytes) {
		grow_to_fit(DEFAULT_FREE_BYTES, GIB, demand, DEFAULT_FREE_BYTES / BLOCK, out);
		return 0;
	}
	if (!shortfall(size_bytes, demand, 0, out))
		return 0;
	return err_set(err, -ENOSPC, "--size %s is too small: the files need --size %" PRIu64 "M",
		       size_text(size_bytes).text, grow_to_fit(size_bytes, MIB, demand, 0, out) / MIB);
}
