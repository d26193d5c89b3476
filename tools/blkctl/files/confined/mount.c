/*
 * A filesystem that needs recovery is opened twice: once to find the journal, and again to read the
 * superblock and group descriptors as the journal has them.
 */
#include "tools/blkctl/files/confined/mount.h"

#include "base/units.h"
#include "tools/blkctl/files/confined/channel.h"
#include "tools/blkctl/files/confined/content.h"

/* libext2fs passes only a name to the function that opens a channel. */
static struct fs *opening;
static struct struct_io_manager manager;

static errcode_t io_open(const char *name, int flags, io_channel *out)
{
	(void)name;
	(void)flags;
	*out = NEW(struct struct_io_channel);
	**out = (struct struct_io_channel){ .magic = EXT2_ET_MAGIC_IO_CHANNEL,
					    .manager = &manager,
					    .block_size = EXT2_MIN_BLOCK_SIZE,
					    .refcount = 1,
					    .private_data = opening };
	return 0;
}

static errcode_t io_close(io_channel channel)
{
	if (--channel->refcount == 0)
		free(channel);
	return 0;
}

static errcode_t io_set_block_size(io_channel channel, int block_bytes)
{
	channel->block_size = block_bytes;
	return 0;
}

/* A block number that is too large gives an offset that fs_read refuses. */
static uint64_t offset_of(io_channel channel, uint64_t block)
{
	uint64_t block_bytes = (uint64_t)channel->block_size;

	return MIN(block, UINT64_MAX / block_bytes) * block_bytes;
}

/* A negative count is in bytes. */
static errcode_t io_read64(io_channel channel, unsigned long long block, int count, void *out)
{
	fs_read(channel->private_data, offset_of(channel, block), out,
		(size_t)(count < 0 ? -(int64_t)count : (int64_t)count * channel->block_size));
	return 0;
}

static errcode_t io_read(io_channel channel, unsigned long block, int count, void *out)
{
	return io_read64(channel, block, count, out);
}

static errcode_t io_read_ahead(io_channel channel, unsigned long long block, unsigned long long count)
{
	fs_want(channel->private_data, offset_of(channel, block), offset_of(channel, count));
	return 0;
}

static struct struct_io_manager manager = { .magic = EXT2_ET_MAGIC_IO_MANAGER,
					    .name = "blkctl",
					    .open = io_open,
					    .close = io_close,
					    .set_blksize = io_set_block_size,
					    .read_blk = io_read,
					    .read_blk64 = io_read64,
					    .cache_readahead = io_read_ahead };

/* This comes first, because libext2fs allocates and reads in proportion to the size that it finds. */
static void check_size(struct fs *fs)
{
	struct ext2_super_block super;

	fs_read(fs, SUPERBLOCK_OFFSET, &super, sizeof(super));
	if (super.s_log_block_size > EXT2_MAX_BLOCK_LOG_SIZE - EXT2_MIN_BLOCK_LOG_SIZE)
		fs_damaged(fs, "its superblock gives an impossible block size");
	if (ext2fs_blocks_count(&super) > fs->len_bytes / (uint64_t)EXT2_BLOCK_SIZE(&super))
		fs_damaged(fs, "its superblock says that it is larger than the %s that it lies in",
			   size_text(fs->len_bytes).text);
}

static void open_ext(struct fs *fs)
{
	errcode_t code;

	check_size(fs);
	opening = fs;
	code = ext2fs_open2("disk", NULL, EXT2_FLAG_64BITS | EXT2_FLAG_SKIP_MMP, 0, 0, &manager, &fs->ext);
	if (code == EXT2_ET_UNSUPP_FEATURE || code == EXT2_ET_RO_UNSUPP_FEATURE)
		channel_fail("the filesystem of %s has features that this machine's libext2fs does not know",
			     fs->name);
	if (code)
		fs_damaged(fs, "%s", error_message(code));
}

static uint64_t locate_in_journal(void *arg, uint32_t block)
{
	const struct content *content = arg;
	const struct fs *fs = content->fs;
	struct piece piece = content_piece(content, (uint64_t)block * fs->journal.source.block_bytes);

	if (piece.kind != PIECE_STORED)
		fs_damaged(fs, "its journal has a hole");
	return piece.fs_offset_bytes;
}

static void read_journal(void *arg, uint32_t block, uint8_t *out)
{
	const struct fs *fs = ((struct content *)arg)->fs;

	disk_read(fs->disk, fs->start_bytes + locate_in_journal(arg, block), out,
		  fs->journal.source.block_bytes);
}

static void want_journal(void *arg, uint32_t block)
{
	const struct fs *fs = ((struct content *)arg)->fs;

	disk_want(fs->disk, fs->start_bytes + locate_in_journal(arg, block), fs->journal.source.block_bytes);
}

static void replay(struct fs *fs)
{
	struct content *content = NEW(struct content);
	struct journal_source source = { fs->ext->blocksize, 0, read_journal, want_journal, content };
	struct inode inode;
	struct err err;

	if (!fs->ext->super->s_journal_inum)
		channel_fail("the filesystem of %s needs its journal, which is on another device", fs->name);
	inode = fs_inode(fs, fs->ext->super->s_journal_inum);
	content_open(content, &inode);
	source.block_count = (uint32_t)MIN(content->size_bytes / source.block_bytes, UINT32_MAX);
	fs->locate_in_journal = locate_in_journal;
	if (journal_replay(&source, &fs->journal, &err) < 0)
		channel_fail("cannot replay the journal of %s: %s", fs->name, err.text);
	if (fs->journal.has_fast_commits)
		channel_send_notice(
			"the journal of %s has fast commits, which are not replayed, so the changes "
			"of its last few seconds may be missing",
			fs->name);
}

struct fs *mount_fs(struct disk *disk, const char *name, uint64_t start_bytes, uint64_t len_bytes)
{
	struct fs *fs = NEW(struct fs);

	*fs = (struct fs){ .name = name, .disk = disk, .start_bytes = start_bytes, .len_bytes = len_bytes };
	open_ext(fs);
	if (ext2fs_has_feature_journal(fs->ext->super) &&
	    ext2fs_has_feature_journal_needs_recovery(fs->ext->super)) {
		replay(fs);
		ext2fs_free(fs->ext);
		open_ext(fs);
	}
	return fs;
}
