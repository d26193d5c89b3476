/* Reads the superblocks of ext4, xfs and btrfs. The offsets are those of each filesystem's disk format. */
#include "vmm-shim/agent/superblock.h"

#include <endian.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/mem.h"
#include "base/wire.h"

enum {
	AREA_BYTES = 4096,
	BLANK_BYTES = 256 * 1024, /* ZFS's signature lies furthest in, from 128 KiB */

	EXT_AT = 1024,
	EXT_BLOCKS_LOW = 0x04,
	EXT_LOG_BLOCK_KIB = 0x18,
	EXT_MAGIC = 0x38,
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
	BTRFS_MAGIC = 0x40,
	BTRFS_BLOCK_BYTES = 0x90,
	BTRFS_DEVICE_ID = 0xc9,
	BTRFS_DEVICE_BYTES = 0xd1,
	BTRFS_LABEL = 0x12b,
};

static uint64_t little(const uint8_t *at, size_t len)
{
	uint64_t value = 0;

	memcpy(&value, at, len);
	return le64toh(value);
}

static uint64_t big(const uint8_t *at, size_t len)
{
	return __builtin_bswap64(little(at, len)) >> (64 - 8 * len);
}

void uuid_format(char out[UUID_TEXT_SIZE], const uint8_t bytes[UUID_BYTES])
{
	char hex[2 * UUID_BYTES + 1];

	hex_encode(hex, bytes, UUID_BYTES);
	snprintf(out, UUID_TEXT_SIZE, "%.8s-%.4s-%.4s-%.4s-%.12s", hex, hex + 8, hex + 12, hex + 16,
		 hex + 20);
}

static bool decode_ext(const uint8_t *block, struct superblock *out)
{
	uint64_t blocks = little(block + EXT_BLOCKS_LOW, 4), shift = little(block + EXT_LOG_BLOCK_KIB, 4);

	if (little(block + EXT_MAGIC, 2) != EXT4_SUPER_MAGIC)
		return false;
	if (little(block + EXT_INCOMPATIBLE, 4) & EXT_HAS_64BIT)
		blocks |= little(block + EXT_BLOCKS_HIGH, 4) << 32;
	*out = (struct superblock){ FILESYSTEM_EXT4, "ext4" };
	out->block_bytes = 1024U << MIN(shift, EXT_LOG_BLOCK_KIB_MAX);
	out->size_bytes = blocks * out->block_bytes;
	uuid_format(out->uuid, block + EXT_UUID);
	memcpy(out->label, block + EXT_LABEL, EXT_LABEL_BYTES);
	return true;
}

static bool decode_xfs(const uint8_t *block, struct superblock *out)
{
	if (big(block, 4) != XFS_SUPER_MAGIC)
		return false;
	*out = (struct superblock){ FILESYSTEM_XFS, "xfs", .xfs_inode_percent = block[XFS_INODE_PERCENT] };
	out->block_bytes = (uint32_t)big(block + XFS_BLOCK_BYTES, 4);
	out->size_bytes = big(block + XFS_BLOCKS, 8) * out->block_bytes;
	uuid_format(out->uuid, block + XFS_UUID);
	memcpy(out->label, block + XFS_LABEL, XFS_LABEL_BYTES);
	return true;
}

static void decode_btrfs(const uint8_t *block, struct superblock *out)
{
	if (memcmp(block + BTRFS_MAGIC, "_BHRfS_M", 8) != 0)
		return;
	*out = (struct superblock){ FILESYSTEM_BTRFS, "btrfs" };
	out->block_bytes = (uint32_t)little(block + BTRFS_BLOCK_BYTES, 4);
	out->size_bytes = little(block + BTRFS_DEVICE_BYTES, 8);
	out->btrfs_device_id = little(block + BTRFS_DEVICE_ID, 8);
	uuid_format(out->uuid, block + BTRFS_UUID);
	memcpy(out->label, block + BTRFS_LABEL, LABEL_TEXT_SIZE - 1);
}

struct superblock superblock_read(const char *device)
{
	AUTO_CLOSE int fd = open(device, O_RDONLY | O_CLOEXEC);
	struct superblock found = { FILESYSTEM_UNKNOWN };
	uint8_t area[AREA_BYTES];

	posix_fadvise(fd, 0, 0, POSIX_FADV_RANDOM);
	if (pread(fd, area, sizeof(area), 0) == sizeof(area) && !decode_xfs(area, &found) &&
	    !decode_ext(area + EXT_AT, &found) && pread(fd, area, sizeof(area), BTRFS_AT) == sizeof(area))
		decode_btrfs(area, &found);
	return found;
}

bool device_is_blank(const char *device)
{
	AUTO_CLOSE int fd = open(device, O_RDONLY | O_CLOEXEC);
	AUTO_FREE uint8_t *start = mem_alloc(BLANK_BYTES);
	ssize_t got = read(fd, start, BLANK_BYTES);

	return got >= 0 && mem_is_zero(start, (size_t)got);
}
