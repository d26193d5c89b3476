/* Early boot of the guest: loads modules, reads the kernel's command line and mounts the root disk. */
#include <err.h>
#include <fcntl.h>
#include <ftw.h>
#include <glob.h>
#include <linux/magic.h>
#include <linux/virtio_ids.h>
#include <stdio.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/file.h"
#include "base/mem.h"
#include "vmm-shim/agent/agent.h"

#define NEW_ROOT "/mnt"
#define MODULE_LIST "/load-modules" /* lines of "insmod PATH" */
#define NO_DRIVER "this kernel has not loaded the driver "
#define DRIVER_REMEDY "; give `blkvm setup` the kernel's modules, or another kernel"

enum {
	/* The superblock is at byte 1024, and its magic number 56 bytes into it. */
	EXT_MAGIC_OFFSET = 1080,
	OPEN_FOLDERS_MAX = 16,
};

static const struct {
	const char *type, *path;
} kernel_mounts[] = { { "devtmpfs", "/dev" }, { "proc", "/proc" }, { "sysfs", "/sys" } };

static VEC(char *) options;

static void read_options(void)
{
	static struct buf cmdline;
	char *rest, *word;

	if (file_read("/proc/cmdline", 64 * KIB, &cmdline, NULL) < 0)
		return;
	rest = (char *)cmdline.data;
	while ((word = strsep(&rest, " \t\n")) && strcmp(word, "--") != 0)
		vec_push(&options, word);
}

/* Returns the position of the option's last use, counted from 1, or 0 if it is absent. */
static size_t option_position(const char *name)
{
	size_t position = options.len, len = strlen(name);

	for (; position > 0; position--) {
		const char *word = options.items[position - 1];

		if (str_starts(word, name) && (word[len] == '=' || word[len] == '\0'))
			break;
	}
	return position;
}

const char *agent_option(const char *name)
{
	size_t position = option_position(name);
	const char *rest = position ? options.items[position - 1] + strlen(name) : NULL;

	return rest && rest[0] ? rest + 1 : rest;
}

static void load_modules(void)
{
	AUTO_BUF struct buf list = { 0 };
	char *rest, *word;

	if (file_read(MODULE_LIST, MIB, &list, NULL) < 0)
		return;
	for (rest = (char *)list.data; (word = strsep(&rest, " \n"));) {
		AUTO_CLOSE int fd = word[0] == '/' ? open(word, O_RDONLY | O_CLOEXEC) : -1;

		/* ENODEV comes from an accelerated variant of a module that this CPU cannot run. */
		if (fd >= 0 && syscall(SYS_finit_module, fd, "", 0) < 0 && errno != ENODEV && errno != EEXIST)
			warn("cannot load %s", word);
	}
}

static void mount_new(const char *type, const char *path, const char *data)
{
	mkdir(path, 0755);
	if (mount(type, path, type, MS_NOSUID, data) < 0)
		warn("cannot mount %s", path);
}

void agent_boot(void)
{
	for (size_t i = 0; i < ARRAY_LEN(kernel_mounts); i++)
		mount_new(kernel_mounts[i].type, kernel_mounts[i].path, NULL);
	chmod("/tmp", 01777);
	read_options();
	load_modules();
}

static size_t count_matches(const char *pattern)
{
	glob_t found;
	size_t count = glob(pattern, 0, NULL, &found) == 0 ? found.gl_pathc : 0;

	globfree(&found);
	return count;
}

static bool lacks_driver(unsigned device_id)
{
	glob_t found;
	bool lacks = false;

	if (glob("/sys/bus/virtio/devices/*", 0, NULL, &found) != 0)
		return false;
	for (size_t i = 0; i < found.gl_pathc; i++) {
		AUTO_FREE char *id_path = str_format("%s/device", found.gl_pathv[i]);
		AUTO_FREE char *driver_path = str_format("%s/driver", found.gl_pathv[i]);
		AUTO_BUF struct buf id = { 0 };

		lacks |= file_read(id_path, 4 * KIB, &id, NULL) == 0 &&
			 strtoul((char *)id.data, NULL, 16) == device_id && access(driver_path, F_OK) < 0;
	}
	globfree(&found);
	return lacks;
}

int agent_check_drivers(struct err *err)
{
	const char *root = agent_option("root");

	if (count_matches("/sys/bus/platform/devices/LNRO0005:*") &&
	    !count_matches("/sys/bus/virtio/devices/*"))
		return err_set(err, -ENODEV, NO_DRIVER "virtio_mmio, so it finds no device" DRIVER_REMEDY);
	if (lacks_driver(VIRTIO_ID_BLOCK) && !(root && strcmp(root, "none") == 0))
		return err_set(err, -ENODEV, NO_DRIVER "virtio_blk, so it finds no disk" DRIVER_REMEDY);
	if (lacks_driver(VIRTIO_ID_VSOCK))
		warnx(NO_DRIVER "vmw_vsock_virtio_transport, so the agent cannot be reached" DRIVER_REMEDY);
	if (lacks_driver(VIRTIO_ID_NET))
		warnx(NO_DRIVER "virtio_net, so it has no network" DRIVER_REMEDY);
	return 0;
}

static int mount_as(const char *device, const char *type)
{
	unsigned long flags = MS_SILENT | (option_position("ro") > option_position("rw") ? MS_RDONLY : 0);
	const char *data = agent_option("rootflags");

	if (mount(device, NEW_ROOT, type, flags, data) == 0)
		return 0;
	if ((errno == EACCES || errno == EROFS) &&
	    mount(device, NEW_ROOT, type, flags | MS_RDONLY, data) == 0)
		return 0;
	return -errno;
}

/*
 * Tries rootfstype= if it is given, else each filesystem that the kernel has. ext4 goes first, as its driver
 * also serves under the names ext2 and ext3. Returns -EINVAL if no filesystem recognised the disk.
 */
static int mount_any(const char *device)
{
	const char *chosen = agent_option("rootfstype");
	AUTO_BUF struct buf types = { 0 };
	int rc = mount_as(device, chosen ? chosen : "ext4");
	char *rest, *line;

	if (chosen || file_read("/proc/filesystems", MIB, &types, NULL) < 0)
		return rc;
	for (rest = (char *)types.data; (rc == -EINVAL || rc == -ENODEV) && (line = strsep(&rest, "\n"));) {
		if (line[0] == '\t')
			rc = mount_as(device, line + 1);
	}
	return rc;
}

static bool looks_like_ext4(const char *device)
{
	AUTO_CLOSE int fd = open(device, O_RDONLY | O_CLOEXEC);
	uint16_t magic = 0;

	return pread(fd, &magic, sizeof(magic), EXT_MAGIC_OFFSET) > 0 && magic == EXT4_SUPER_MAGIC;
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place)
{
	(void)status, (void)kind, (void)place;
	remove(path);
	return 0;
}

static int switch_root(struct err *err)
{
	for (size_t i = 0; i < ARRAY_LEN(kernel_mounts); i++) {
		AUTO_FREE char *moved = str_format(NEW_ROOT "%s", kernel_mounts[i].path);

		mkdir(moved, 0755);
		if (mount(kernel_mounts[i].path, moved, NULL, MS_MOVE, NULL) < 0)
			warn("cannot move %s to the root disk", kernel_mounts[i].path);
	}
	/* Empty the initramfs to free its memory. FTW_MOUNT keeps the walk off the new root. */
	nftw("/", remove_entry, OPEN_FOLDERS_MAX, FTW_DEPTH | FTW_MOUNT | FTW_PHYS);
	if (chdir(NEW_ROOT) < 0 || mount(".", "/", NULL, MS_MOVE, NULL) < 0 || chroot(".") < 0 ||
	    chdir("/") < 0)
		return err_sys(err, "cannot move to the root disk");
	return 1;
}

int agent_enter_root(struct err *err)
{
	const char *chosen = agent_option("root");
	const char *device = chosen ? chosen : access("/dev/vda1", F_OK) == 0 ? "/dev/vda1" : "/dev/vda";
	int rc;

	if (chosen ? strcmp(chosen, "none") == 0 : access(device, F_OK) < 0)
		return 0;
	if (device[0] != '/')
		return err_set(err, -EINVAL, "root=%s is not understood; name a device, such as /dev/vda2",
			       device);
	mkdir(NEW_ROOT, 0755);
	rc = mount_any(device);
	if (rc == 0) {
		agent_load_config(device);
		return switch_root(err);
	}
	/* A blank disk is left for the user to format, but a damaged root must not be taken for blank. */
	if (chosen || rc != -EINVAL || looks_like_ext4(device))
		return err_set(err, rc, "cannot mount %s as the root: %s", device, strerror(-rc));
	warnx("%s has no filesystem that this kernel knows, so the root is in memory and is not kept",
	      device);
	return 0;
}

void agent_set_up_system(void)
{
	static const char *const links[][2] = { { "/proc/self/fd", "/dev/fd" },
						{ "/proc/self/fd/0", "/dev/stdin" },
						{ "/proc/self/fd/1", "/dev/stdout" },
						{ "/proc/self/fd/2", "/dev/stderr" } };
	static const char host_name[] = "blkvm";

	mount_new("devpts", "/dev/pts", "gid=5,mode=620,ptmxmode=666");
	mount_new("tmpfs", "/dev/shm", NULL);
	for (size_t i = 0; i < ARRAY_LEN(links); i++) {
		if (symlink(links[i][0], links[i][1]) < 0)
			warn("cannot make %s", links[i][1]);
	}
	if (mkdir("/tmp", 0) == 0)
		chmod("/tmp", 01777);
	if (sethostname(host_name, strlen(host_name)) < 0)
		warn("cannot set the host name");
}
