#include "cache/disk_file.h"

#include <fcntl.h>
#include <linux/fs.h>
#include <linux/magic.h>
#include <string.h>
#include <sys/file.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "base/diag.h"
#include "base/file.h"
#include "base/poll.h"
#include "base/units.h"

/* How long a start waits for a killed daemon's transfers to end. */
#define LOCK_WAIT_NS (10 * NS_PER_S)

/* A killed daemon's transfers can outlive it. They keep its file open and locked, so wait for the lock. */
int disk_file_lock(int fd, const char *path, struct err *err)
{
	uint64_t deadline_ns = clock_now_ns() + LOCK_WAIT_NS;

	while (flock(fd, LOCK_EX | LOCK_NB) < 0) {
		if (errno != EWOULDBLOCK)
			return err_sys(err, "cannot lock %s", path);
		if (clock_now_ns() > deadline_ns)
			return err_set(err, -EBUSY, "%s is in use by another process", path);
		usleep(1000);
	}
	return 0;
}

static bool file_is_copied_on_write(int fd, int *flags)
{
	struct statfs filesystem;

	return fstatfs(fd, &filesystem) == 0 && filesystem.f_type == BTRFS_SUPER_MAGIC &&
	       ioctl(fd, FS_IOC_GETFLAGS, flags) == 0 && !(*flags & FS_NOCOW_FL);
}

bool disk_file_is_copied_on_write(int fd)
{
	int flags = 0;

	return file_is_copied_on_write(fd, &flags);
}

/*
 * NOCOW takes effect only on an empty file, and only after any inherited compression flag has been cleared.
 */
static void file_stop_copy_on_write(int fd)
{
	int flags = 0;

	if (!file_is_copied_on_write(fd, &flags))
		return;
	flags &= ~(FS_COMPR_FL | FS_NOCOMP_FL);
	ioctl(fd, FS_IOC_SETFLAGS, &flags);
	flags |= FS_NOCOW_FL;
	ioctl(fd, FS_IOC_SETFLAGS, &flags);
}

/* Allocates the space at once, so that a full filesystem is a clear error here and not a stall later. */
static int file_grow(int fd, const struct disk_config *config, uint64_t *size_bytes, struct err *err)
{
	off_t size = (off_t)config->size_bytes;
	struct stat found;
	int rc;

	if (fstat(fd, &found) < 0)
		return err_sys(err, "cannot examine %s", config->path);
	*size_bytes = MAX((uint64_t)found.st_size, config->size_bytes);
	if (found.st_size >= size || S_ISBLK(found.st_mode))
		return 0;
	if (found.st_size == 0)
		file_stop_copy_on_write(fd);
	if ((fallocate(fd, 0, 0, size) == 0 || (errno == EOPNOTSUPP && ftruncate(fd, size) == 0)) &&
	    fsync(fd) == 0)
		return dir_sync_parent(config->path, err);
	rc = -errno;
	if (ftruncate(fd, found.st_size) < 0)
		diag_warn("cannot give back the space that %s took", config->path);
	return err_set(err, rc, "cannot make %s %s large: %s; free some space or lower --cache-size",
		       config->path, size_text(config->size_bytes).text, strerror(-rc));
}

int disk_file_prepare(int fd, const struct disk_config *config, uint64_t *size_bytes, struct err *err)
{
	if (config->direct && fcntl(fd, F_SETFL, O_DIRECT) < 0)
		return err_set(err, -EINVAL, "the file system of %s has no O_DIRECT; leave out --direct",
			       config->path);
	posix_fadvise(fd, 0, 0, POSIX_FADV_RANDOM);
	return file_grow(fd, config, size_bytes, err);
}
