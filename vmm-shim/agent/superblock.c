/* Reads the superblocks of ext4, xfs and btrfs. The offsets are those of each filesystem's disk format. */
#include "vmm-shim/agent/superblock.h"

#include <fcntl.h>
#include <string.h>

#include "base/wire.h"
#include "client/signature.h"
#include "vmm-shim/agent/drive.h"

enum {
	AREA_BYTES = 4096,

	EXT_AT = 1024,
	EXT_BLOCKS_LOW = 0x04,
	EXT_LOG_BLOCK_KIB = 0x18,
	EXT_INCOMPATIBLE = 0x60,
	EXT_UUID = 0x68,
	EXT_LABEL = 0x78,
	EXT_BLOCKS_HIGH = 0x150,
	EXT_LABEL_BYTES = 16,
	EXT_HAS_64BIT = 0x80,
	EXT_LOG_BLOCK_KIB_MAX = 6,

	XFS_BLOCK_BYTES = 4,
	XFS_BLOCKS = 8,
	XFS_UUID = 32,
	XFS_LABEL = 108,
	XFS_INODE_PERCENT = 127,
	XFS_LABEL_BYTES = 12,

	BTRFS_AT = 64 * 1024,
	BTRFS_UUID = 0x20,
	BTRFS_BLOCK_BYTES = 0x90,
	BTRFS_DEVICE_ID = 0xc9,
	BTRFS_DEVICE_BYTES = 0xd1,
	BTRFS_LABEL = 0x12b,
};

static void decode_ext(const uint8_t *block, struct superblock *out)
{
	uint64_t blocks = load_le(block + EXT_BLOCKS_LOW, 4), shift = load_le(block + EXT_LOG_BLOCK_KIB, 4);

	if (load_le(block + EXT_INCOMPATIBLE, 4) & EXT_HAS_64BIT)
		blocks |= load_le(block + EXT_BLOCKS_HIGH, 4) << 32;
	*out = (struct superblock){ FILESYSTEM_EXT4, "ext4" };
	out->block_bytes = 1024U << MIN(shift, EXT_LOG_BLOCK_KIB_MAX);
	out->size_bytes = blocks * out->block_bytes;
	uuid_format(out->uuid, block + EXT_UUID);
	memcpy(out->label, block + EXT_LABEL, EXT_LABEL_BYTES);
}

static void decode_xfs(const uint8_t *block, struct superblock *out)
{
	*out = (struct superblock){ FILESYSTEM_XFS, "xfs", .xfs_inode_percent = block[XFS_INODE_PERCENT] };
	out->block_bytes = (uint32_t)load_be(block + XFS_BLOCK_BYTES, 4);
	out->size_bytes = load_be(block + XFS_BLOCKS, 8) * out->block_bytes;
	uuid_format(out->uuid, block + XFS_UUID);
	memcpy(out->label, block + XFS_LABEL, XFS_LABEL_BYTES);
}

static void decode_btrfs(const uint8_t *block, struct superblock *out)
{
	*out = (struct superblock){ FILESYSTEM_BTRFS, "btrfs" };
	out->block_bytes = (uint32_t)load_le(block + BTRFS_BLOCK_BYTES, 4);
	out->size_bytes = load_le(block + BTRFS_DEVICE_BYTES, 8);
	out->btrfs_device_id = load_le(block + BTRFS_DEVICE_ID, 8);
	uuid_format(out->uuid, block + BTRFS_UUID);
	memcpy(out->label, block + BTRFS_LABEL, LABEL_TEXT_SIZE - 1);
}

static struct superblock decode(struct medium medium)
{
	const char *content = signature_find(&medium), *name = content ?: "";
	struct superblock found = { FILESYSTEM_UNKNOWN };
	uint8_t area[AREA_BYTES];

	if (strcmp(name, "ext") == 0 && medium_read(&medium, 0, area, sizeof(area)) == 0)
		decode_ext(area + EXT_AT, &found);
	else if (strcmp(name, "xfs") == 0 && medium_read(&medium, 0, area, sizeof(area)) == 0)
		decode_xfs(area, &found);
	else if (strcmp(name, "btrfs") == 0 && medium_read(&medium, BTRFS_AT, area, sizeof(area)) == 0)
		decode_btrfs(area, &found);
	found.content = content;
	return found;
}

struct superblock superblock_read(const char *device)
{
	struct superblock found = { FILESYSTEM_UNKNOWN };
	struct drive disk;

	if (drive_open(device, O_RDONLY, &disk, NULL) == 0) {
		posix_fadvise(disk.fd, 0, 0, POSIX_FADV_RANDOM);
		found = decode(drive_medium(&disk));
	}
	cleanup_close(&disk.fd);
	return found;
}
