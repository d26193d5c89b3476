/* Mounts a device as the root filesystem, and moves into it from the initramfs. */
#include <err.h>
#include <ftw.h>
#include <linux/magic.h>
#include <stdio.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "base/file.h"
#include "base/mem.h"
#include "vmm-shim/agent/agent.h"
#include "vmm-shim/agent/superblock.h"

#define NEW_ROOT "/mnt"

enum {
	OPEN_FOLDERS_MAX = 16
};

/* Where Fedora, Ubuntu and Debian put the root on btrfs. */
static const char *const usual_subvolumes[] = { "root", "@", "@rootfs" };

static int mount_as(const char *device, const char *type, unsigned long flags, const char *data)
{
	flags |= MS_SILENT;
	if (mount(device, NEW_ROOT, type, flags, data) == 0)
		return 0;
	if ((errno == EACCES || errno == EROFS) &&
	    mount(device, NEW_ROOT, type, flags | MS_RDONLY, data) == 0)
		return 0;
	return -errno;
}

/* Tries each filesystem that the kernel has. Returns -EINVAL if none recognised the device. */
static int mount_as_any(const char *device, unsigned long flags, const char *data)
{
	AUTO_BUF struct buf types = { 0 };
	char *rest, *line;
	int rc = -EINVAL;

	file_read("/proc/filesystems", MIB, &types, NULL);
	for (rest = (char *)types.data; rc == -EINVAL && (line = strsep(&rest, "\n"));) {
		if (line[0] == '\t')
			rc = mount_as(device, line + 1, flags, data);
	}
	return rc;
}

/*
 * Without options, ext4 is tried before the superblock is read, so that the usual root costs no extra read.
 */
static int mount_device(const char *device, unsigned long flags, struct err *err)
{
	const char *type = agent_option("rootfstype"), *data = agent_option("rootflags"), *content = NULL;
	int rc = type || data ? -EINVAL : mount_as(device, "ext4", flags, data);

	if (rc == -EINVAL || rc == -ENODEV) {
		struct superblock found = superblock_read(device);

		content = found.content;
		type = type ?: found.driver;
		if (type)
			agent_load_filesystem(type);
		rc = type ? mount_as(device, type, flags, data) : mount_as_any(device, flags, data);
	}
	if (rc == -ENODEV && type)
		return err_set(err, rc, "this kernel has no driver for %s; see `blkvm setup --module`", type);
	if (rc < 0 && type)
		return err_set(err, rc,
			       "the %s driver refuses it (%s); it may be damaged, or need other rootflags=",
			       type, strerror(-rc));
	if (rc == -EINVAL && content)
		return err_set(err, rc, "it holds %s, which this kernel cannot mount", content);
	if (rc == -EINVAL)
		return err_set(err, rc, "it has no filesystem that this kernel knows");
	return rc < 0 ? err_set(err, rc, "%s", strerror(-rc)) : 0;
}

static bool has_any(const char *folder, const char *const names[3])
{
	for (size_t i = 0; i < 3; i++) {
		AUTO_FREE char *path = str_format(NEW_ROOT "/%s/%s", folder, names[i]);

		if (lstat(path, &(struct stat){ 0 }) == 0)
			return true;
	}
	return false;
}

/* /boot and /var have none of these folders, and /usr has only some of the second kind. */
static bool looks_like_root(const char *folder)
{
	return has_any(folder, (const char *[]){ "etc", "dev", "proc" }) &&
	       has_any(folder, (const char *[]){ "usr", "bin", "sbin" });
}

/*
 * Returns the subvolume that has the root, if btrfs is mounted and its default subvolume does not; or NULL.
 */
static const char *find_subvolume(void)
{
	struct statfs mounted;

	if (statfs(NEW_ROOT, &mounted) < 0 || mounted.f_type != BTRFS_SUPER_MAGIC || looks_like_root("") ||
	    strstr(agent_option("rootflags") ?: "", "subvol"))
		return NULL;
	for (size_t i = 0; i < ARRAY_LEN(usual_subvolumes); i++) {
		if (looks_like_root(usual_subvolumes[i]))
			return usual_subvolumes[i];
	}
	return NULL;
}

int agent_try_root(const char *device, struct err *err)
{
	int rc = mount_device(device, MS_RDONLY, err);

	if (rc < 0)
		return rc;
	if (!looks_like_root("") && !find_subvolume())
		rc = err_set(err, -ENOENT, "it lacks a root's folders, such as /etc and /usr");
	umount(NEW_ROOT);
	return rc;
}

int agent_mount_root(const char *device, struct err *err)
{
	unsigned long flags = agent_option_position("ro") > agent_option_position("rw") ? MS_RDONLY : 0;
	int rc = mount_device(device, flags, err);
	const char *subvolume = rc == 0 ? find_subvolume() : NULL;

	if (subvolume) {
		AUTO_FREE char *data = str_format("subvol=%s,%s", subvolume, agent_option("rootflags") ?: "");

		umount(NEW_ROOT);
		rc = mount_as(device, "btrfs", flags, data);
		if (rc < 0)
			err_format(err, rc, "its subvolume %s: %s", subvolume, strerror(-rc));
	}
	if (rc < 0) {
		struct err cause = *err;

		err_format(err, rc, "cannot mount %s as the root: %s" ROOT_REMEDY, device, cause.text);
	}
	return rc;
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place)
{
	(void)status, (void)kind, (void)place;
	remove(path);
	return 0;
}

int agent_enter_root(struct err *err)
{
	static const char *const kernel_mounts[] = { "/dev", "/proc", "/sys" };

	if (chdir(NEW_ROOT) < 0)
		return err_sys(err, "cannot move to the root disk");
	for (size_t i = 0; i < ARRAY_LEN(kernel_mounts); i++) {
		agent_lend_folder(kernel_mounts[i] + 1, 0755);
		if (mount(kernel_mounts[i], kernel_mounts[i] + 1, NULL, MS_MOVE, NULL) < 0)
			warn("cannot move %s to the root disk", kernel_mounts[i]);
	}
	/* Empty the initramfs to free its memory. FTW_MOUNT keeps the walk off the new root. */
	nftw("/", remove_entry, OPEN_FOLDERS_MAX, FTW_DEPTH | FTW_MOUNT | FTW_PHYS);
	if (mount(".", "/", NULL, MS_MOVE, NULL) < 0 || chroot(".") < 0 || chdir("/") < 0)
		return err_sys(err, "cannot move to the root disk");
	return 0;
}
