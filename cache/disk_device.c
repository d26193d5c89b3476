/* Opens a cache device as a real disk. Unlike the cache file, it is never made, grown or waited for long. */
#include <fcntl.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/mem.h"
#include "base/poll.h"
#include "cache/disk.h"

/*
 * A killed daemon's transfers hold a device for a moment. A longer wait would delay each start beside
 * another.
 */
#define BUSY_WAIT_NS NS_PER_S

/* O_EXCL fails on a block device that is mounted or part of another. The lock does as much for a file. */
static int open_alone(const char *path, bool is_block)
{
	int fd = open(path, O_RDWR | O_CLOEXEC | (is_block ? O_EXCL : 0)), error;

	if (fd < 0)
		return -errno;
	if (is_block || flock(fd, LOCK_EX | LOCK_NB) == 0)
		return fd;
	error = errno;
	close(fd);
	return error == EWOULDBLOCK ? -EBUSY : -error;
}

static int open_error(const char *path, int rc, struct err *err)
{
	if (rc == -EBUSY)
		return err_set(err, rc,
			       "%s is mounted, or in use by a daemon or the kernel; give each daemon devices "
			       "of its own, once each",
			       path);
	return err_set(err, rc, "cannot open %s: %s; %s", path, strerror(-rc),
		       rc == -ENOENT ? "correct --cache-device, or see blkd(8) about systemd hiding devices"
				     : "let the daemon's user read and write it");
}

int disk_open_device(struct loop *loop, struct disk_config config, bool only_looks, struct disk **out,
		     struct err *err)
{
	uint64_t deadline_ns = clock_now_ns() + BUSY_WAIT_NS;
	struct stat found;
	off_t end;
	int fd = -1;

	if (stat(config.path, &found) < 0 || access(config.path, R_OK | W_OK) < 0)
		return open_error(config.path, -errno, err);
	if (!S_ISBLK(found.st_mode) && !S_ISREG(found.st_mode))
		return err_set(err, -EINVAL,
			       "%s is neither a block device nor a file; correct --cache-device",
			       config.path);
	if (only_looks && (fd = open(config.path, O_RDONLY | O_CLOEXEC)) < 0)
		fd = -errno;
	while (!only_looks && (fd = open_alone(config.path, S_ISBLK(found.st_mode))) == -EBUSY &&
	       clock_now_ns() < deadline_ns)
		usleep(1000);
	if (fd < 0)
		return open_error(config.path, fd, err);
	end = lseek(fd, 0, SEEK_END);
	config.size_bytes = (uint64_t)MAX(end, 0);
	return disk_adopt(loop, fd, &config, out, err);
}
