/*
 * Grows the mounted root filesystem to fill its device, after its partition if that is the disk's last. Each
 * step starts from what it finds, so the next call completes a growth that was cut off. Whether there is room
 * is known from sysfs and the superblock, so a call that finds none reads nothing else.
 */
#include <sys/socket.h>

#include <err.h>
#include <fcntl.h>
#include <glob.h>
#include <linux/blkpg.h>
#include <linux/btrfs.h>
#include <linux/netlink.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/ioctl.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/file.h"
#include "vmm-shim/agent/agent.h"
#include "vmm-shim/agent/extend.h"
#include "vmm-shim/agent/superblock.h"

/*
 * ext4 leaves a tail unused if a block group's tables would not fit. Less room than this may be such a tail.
 */
#define GROWTH_MIN_BYTES (16 * MIB)

/* These are in the headers of e2fsprogs and xfsprogs, but not in those of every kernel. */
struct xfs_growth {
	uint64_t blocks;
	uint32_t inode_percent, unused;
};

#define XFS_GROW _IOW('X', 110, struct xfs_growth)
#define EXT4_GROW _IOW('f', 16, uint64_t)

enum {
	SYSFS_SECTOR_BYTES = 512,
	UEVENT_BYTES_MAX = 4096,
	UEVENT_GROUP_KERNEL = 1,
};

static struct device root;

/* Returns 0 if the file is missing. */
static uint64_t sysfs_number(const char *folder, const char *name)
{
	AUTO_FREE char *path = str_format("%s/%s", folder, name);
	AUTO_BUF struct buf text = { 0 };

	return file_read(path, 4 * KIB, &text, NULL) < 0 ? 0 : strtoull((char *)text.data, NULL, 10);
}

static bool has_room_after(const char *folder)
{
	AUTO_FREE char *pattern = str_format("%s/../vd*", folder);
	uint64_t start = sysfs_number(folder, "start"), end = start + sysfs_number(folder, "size");
	bool has_room = end + GROWTH_MIN_BYTES / SYSFS_SECTOR_BYTES <= sysfs_number(folder, "../size");
	glob_t partitions = { 0 };

	glob(pattern, 0, NULL, &partitions);
	for (size_t i = 0; i < partitions.gl_pathc; i++)
		has_room &= sysfs_number(partitions.gl_pathv[i], "start") <= start;
	globfree(&partitions);
	return has_room;
}

static int grow_partition(unsigned number, struct err *err)
{
	AUTO_FREE char *path = strndup(root.path, strcspn(root.path, "0123456789"));
	struct partition grown;
	struct drive disk;
	int rc = drive_open(path, O_RDWR | O_DIRECT, &disk, err);

	if (rc == 0)
		rc = partition_extend(&disk, number, &grown, err);
	if (rc == 0) {
		struct blkpg_partition place = { (long long)(grown.first_sector * disk.sector_bytes),
						 (long long)(grown.sectors * disk.sector_bytes),
						 (int)number };

		if (ioctl(disk.fd, BLKPG,
			  &(struct blkpg_ioctl_arg){ BLKPG_RESIZE_PARTITION, 0, sizeof(place), &place }) < 0)
			rc = err_sys(err, "the kernel refuses the partition's new size");
	}
	cleanup_close(&disk.fd);
	return rc;
}

static int grow_filesystem(int root_fd, uint64_t device_bytes, struct err *err)
{
	struct superblock found = superblock_read(root.path);
	struct btrfs_ioctl_vol_args btrfs = { 0 };
	uint64_t blocks;
	int rc;

	if (!found.block_bytes || !range_fits(found.size_bytes, GROWTH_MIN_BYTES, device_bytes))
		return 0;
	blocks = device_bytes / found.block_bytes;
	snprintf(btrfs.name, sizeof(btrfs.name), "%ju:max", (uintmax_t)found.btrfs_device_id);
	if (found.type == FILESYSTEM_EXT4)
		rc = ioctl(root_fd, EXT4_GROW, &blocks);
	else if (found.type == FILESYSTEM_XFS)
		rc = ioctl(root_fd, XFS_GROW, &(struct xfs_growth){ blocks, found.xfs_inode_percent });
	else
		rc = ioctl(root_fd, BTRFS_IOC_RESIZE, &btrfs);
	return rc < 0 ? err_sys(err, "the %s driver refuses", found.driver) : 0;
}

void agent_grow_root(void)
{
	AUTO_FREE char *folder = str_format("/sys/class/block/%s", basename(root.path));
	AUTO_CLOSE int root_fd = open("/", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	AUTO_CLOSE int lock_fd = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	unsigned number = (unsigned)sysfs_number(folder, "partition");
	struct statvfs mounted;
	struct err err;

	/* Two resizes in quick succession start two processes. */
	if (!root.path[0] || flock(lock_fd, LOCK_EX) < 0 || fstatvfs(root_fd, &mounted) < 0 ||
	    mounted.f_flag & ST_RDONLY)
		return;
	if (number && has_room_after(folder) && grow_partition(number, &err) < 0)
		warnx("cannot grow the partition %s: %s", root.path, err.text);
	if (grow_filesystem(root_fd, sysfs_number(folder, "size") * SYSFS_SECTOR_BYTES, &err) < 0)
		warnx("cannot grow the filesystem on %s: %s", root.path, err.text);
}

int agent_watch_root(const struct device *device)
{
	struct sockaddr_nl address = { AF_NETLINK, .nl_groups = UEVENT_GROUP_KERNEL };
	int fd;

	if (strcmp(agent_option("blkvm.grow") ?: "", "no") == 0)
		return -1;
	root = *device;
	fd = socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, NETLINK_KOBJECT_UEVENT);
	if (fd < 0 || bind(fd, (struct sockaddr *)&address, sizeof(address)) < 0)
		warn("cannot watch the root disk's size");
	return fd;
}

bool agent_take_resize_events(int watch_fd)
{
	static const char mark[] = "\0RESIZE=1";
	char event[UEVENT_BYTES_MAX];
	bool is_resized = false;
	ssize_t got;

	/* ENOBUFS means that events were lost. */
	while ((got = read(watch_fd, event, sizeof(event))) > 0 || (got < 0 && errno == ENOBUFS))
		is_resized |= got < 0 || memmem(event, (size_t)got, mark, sizeof(mark));
	return is_resized;
}
