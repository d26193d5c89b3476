/* Formats the raw file, and writes its parts in order. Nothing here depends on the clock or on chance. */
#include "tools/blkctl/rootfs/ext4.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "base/checksum.h"

#define BLOCK ROOTFS_BLOCK_BYTES

enum {
	/* libext2fs takes 0 to mean that it should read the clock. */
	FIXED_TIME = 1,
	/* The seed would otherwise come from the UUID, and no two images could share a block of metadata. */
	CHECKSUM_SEED = 0x646b6c62,
	LOG_GROUPS_PER_FLEX = 4
};

struct plan {
	struct tree *tree;
	struct buf config; /* empty if there is none */
	struct demand demand;
	struct geometry geometry;
};

/*
 * Numbers the inodes in the order that they arrived, so a later layer changes few blocks of an earlier one.
 */
static void count_demand(struct plan *plan)
{
	const struct tree *tree = plan->tree;
	uint32_t last_inode = EXT2_GOOD_OLD_FIRST_INO - 1;

	/* Twice, because the blocks must be in one piece. */
	plan->demand.metadata_blocks = 2 * div_round_up(plan->config.len, BLOCK);
	for (size_t i = 0; i < tree->nodes.len; i++) {
		struct node *node = tree->nodes.items[i];

		if (!node->name_count)
			continue;
		node->inode = node == tree->root ? EXT2_ROOT_INO : ++last_inode;
		plan->demand.metadata_blocks += inode_metadata_blocks(node);
	}
	plan->demand.inodes = last_inode;
	plan->demand.data_blocks = tree->spool->live_blocks;
	plan->demand.peak_data_blocks = tree->spool->peak_blocks;
}

/*
 * These are the features that mke2fs gives to ext4, without resize_inode. Linux grows the filesystem without
 * it too, and its reserved blocks would add 4 MiB to the metadata.
 */
static struct ext2_super_block parameters(const struct geometry *geometry)
{
	struct ext2_super_block super = {
		.s_rev_level = EXT2_DYNAMIC_REV,
		.s_log_block_size = 2,
		.s_inode_size = INODE_BYTES,
		.s_inodes_count = geometry->groups * geometry->inodes_per_group,
		.s_log_groups_per_flex = LOG_GROUPS_PER_FLEX,
		.s_max_mnt_count = -1,
		.s_default_mount_opts = EXT2_DEFM_XATTR_USER | EXT2_DEFM_ACL,
		.s_feature_compat = EXT2_FEATURE_COMPAT_EXT_ATTR | EXT2_FEATURE_COMPAT_DIR_INDEX,
		.s_feature_incompat = EXT2_FEATURE_INCOMPAT_FILETYPE | EXT3_FEATURE_INCOMPAT_EXTENTS |
				      EXT4_FEATURE_INCOMPAT_64BIT | EXT4_FEATURE_INCOMPAT_FLEX_BG |
				      EXT4_FEATURE_INCOMPAT_CSUM_SEED,
		.s_feature_ro_compat = EXT2_FEATURE_RO_COMPAT_SPARSE_SUPER |
				       EXT2_FEATURE_RO_COMPAT_LARGE_FILE | EXT4_FEATURE_RO_COMPAT_HUGE_FILE |
				       EXT4_FEATURE_RO_COMPAT_DIR_NLINK | EXT4_FEATURE_RO_COMPAT_EXTRA_ISIZE |
				       EXT4_FEATURE_RO_COMPAT_METADATA_CSUM,
	};

	ext2fs_blocks_count_set(&super, geometry->blocks);
	return super;
}

/* The UUID comes from the contents, so that a guest can tell two different images apart. */
static void set_uuid(struct ext2_super_block *super, const struct plan *plan)
{
	const uint64_t facts[] = { plan->tree->digest, plan->tree->spool->digest, plan->geometry.blocks,
				   plan->config.len ? checksum(plan->config.data, plan->config.len) : 0 };
	const uint64_t halves[] = { checksum_seeded(facts, sizeof(facts), 1),
				    checksum_seeded(facts, sizeof(facts), 2) };

	memcpy(super->s_uuid, halves, sizeof(super->s_uuid));
	/* RFC 9562's version 8, for UUIDs that an application makes in its own way. */
	super->s_uuid[6] = (super->s_uuid[6] & 0x0f) | 0x80;
	super->s_uuid[8] = (super->s_uuid[8] & 0x3f) | 0x80;
}

/* libext2fs asks for the blocks of extent trees and xattrs here, and marks them as used itself. */
static errcode_t find_metadata_block(ext2_filsys fs, blk64_t goal, blk64_t *block)
{
	const struct writer *writer = fs->priv_data;

	(void)goal;
	return ext2fs_new_block2(fs, writer->next_metadata, fs->block_map, block);
}

static errcode_t format(struct writer *writer, const struct plan *plan, const char *raw_path)
{
	struct ext2_super_block wanted = parameters(&plan->geometry), *super;
	errcode_t code = ext2fs_initialize(raw_path, EXT2_FLAG_64BITS, &wanted, unix_io_manager, &writer->fs);

	if (code)
		return code;
	super = writer->fs->super;
	writer->fs->priv_data = writer;
	writer->fs->now = super->s_mkfs_time = super->s_lastcheck = FIXED_TIME;
	super->s_flags = EXT2_FLAGS_UNSIGNED_HASH;
	super->s_def_hash_version = EXT2_HASH_HALF_MD4;
	memcpy(super->s_hash_seed, directory_hash_seed, sizeof(super->s_hash_seed));
	super->s_checksum_type = EXT2_CRC32C_CHKSUM;
	super->s_checksum_seed = CHECKSUM_SEED;
	ext2fs_init_csum_seed(writer->fs);
	set_uuid(super, plan);
	ext2fs_set_alloc_block_callback(writer->fs, find_metadata_block, NULL);
	return 0;
}

/* Even an empty inode has a checksum. */
static errcode_t write_reserved_inodes(ext2_filsys fs)
{
	errcode_t code = 0;

	for (ext2_ino_t number = 1; number < EXT2_GOOD_OLD_FIRST_INO && !code; number++) {
		if (number == EXT2_ROOT_INO)
			continue;
		ext2fs_inode_alloc_stats2(fs, number, 1, 0);
		code = ext2fs_write_inode(fs, number, &(struct ext2_inode){ 0 });
	}
	return code;
}

/* Says in *locator where the config went. */
static errcode_t write_config(struct writer *writer, const struct buf *config, struct buf *locator)
{
	blk64_t first = 0;
	errcode_t code = inode_write_boot_loader(writer, config, &first);

	image_locator_encode(locator, first * BLOCK, (uint32_t)config->len);
	return code;
}

static errcode_t write_nodes(struct writer *writer, const struct tree *tree)
{
	errcode_t code = 0;

	for (size_t i = 0; i < tree->nodes.len && !code; i++)
		if (tree->nodes.items[i]->name_count)
			code = inode_write(writer, tree->nodes.items[i]);
	return code;
}

static errcode_t fill(struct writer *writer, const struct plan *plan, struct buf *locator)
{
	const struct geometry *geometry = &plan->geometry;
	ext2_filsys fs = writer->fs;
	dgrp_t used_groups = (dgrp_t)div_round_up(plan->demand.inodes, geometry->inodes_per_group);
	errcode_t code = allocate_bitmaps(fs, &writer->next_metadata)
				 ?: allocate_inode_tables(fs, &writer->next_metadata, 0, used_groups);

	writer->next_metadata = roundup(writer->next_metadata, geometry->align_blocks);
	writer->next_data = roundup(writer->next_metadata + plan->demand.metadata_blocks +
					    geometry->journal_blocks + geometry->gap_blocks,
				    geometry->align_blocks);
	code = code ?: write_reserved_inodes(fs) ?: write_nodes(writer, plan->tree);
	if (!code && plan->config.len)
		code = write_config(writer, &plan->config, locator);
	if (!code && geometry->journal_blocks)
		code = ext2fs_add_journal_inode2(fs, geometry->journal_blocks, writer->next_metadata,
						 EXT2_MKJOURNAL_LAZYINIT | EXT2_MKJOURNAL_NO_MNT_CHECK);
	return code ?: allocate_inode_tables(fs, &writer->next_data, used_groups, fs->group_desc_count) ?:
		       ext2fs_set_gdt_csum(fs);
}

static errcode_t write_filesystem(int fd, const struct plan *plan, const char *raw_path)
{
	AUTO_FREE uint8_t *chunk = mem_alloc(WRITER_CHUNK_BLOCKS * BLOCK);
	AUTO_BUF struct buf locator = { 0 };
	struct writer writer = { .spool = plan->tree->spool, .fd = fd, .chunk = chunk };
	errcode_t code = format(&writer, plan, raw_path);

	if (code)
		return code;
	code = fill(&writer, plan, &locator) ?: ext2fs_close2(writer.fs, EXT2_FLAG_FLUSH_NO_SYNC);
	if (code)
		ext2fs_free(writer.fs);
	else if (locator.len && pwrite(fd, locator.data, locator.len, IMAGE_LOCATOR_OFFSET) < 0)
		code = errno;
	return code;
}

static int write_raw_file(const struct plan *plan, uint64_t size_bytes, const char *raw_path, struct err *err)
{
	AUTO_CLOSE int fd = open(raw_path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
	errcode_t code;

	if (fd < 0 || ftruncate(fd, (off_t)size_bytes) < 0)
		return err_sys(err, "cannot make %s (TMPDIR can name another place)", raw_path);
	initialize_ext2_error_table();
	code = write_filesystem(fd, plan, raw_path);
	return code ? err_set(err, -EIO, "cannot write %s: %s", raw_path, error_message(code)) : 0;
}

int ext4_write(struct tree *tree, const struct image_config *config, const char *raw_path, struct err *err)
{
	uint64_t size_bytes = tree->quota->size_bytes;
	struct plan plan = { .tree = tree };
	int rc;

	if (config)
		image_config_encode(&plan.config, config);
	count_demand(&plan);
	if (plan.config.len > IMAGE_CONFIG_BYTES_MAX)
		rc = err_set(err, -E2BIG, "the image's environment and command have more than %d KiB",
			     IMAGE_CONFIG_BYTES_MAX / 1024);
	else
		rc = geometry_choose(size_bytes, &plan.demand, &plan.geometry, err);
	if (rc == 0)
		rc = write_raw_file(&plan, size_bytes ?: plan.geometry.blocks * BLOCK, raw_path, err);
	buf_free(&plan.config);
	return rc;
}
