/* The lock is a flock on a file of its own, so the kernel releases it however the daemon ends. */
#include "blkd/daemon/data_dir.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/file.h"
#include "base/units.h"
#include "blkd/daemon/config.h"

/* The cache file is allocated in full at once, so the default is modest. */
#define CACHE_BYTES_DEFAULT (10 * GIB)
/* Two seconds in all, which is also how long a second daemon takes to report that the directory is in use. */
enum {
	LOCK_TRIES = 100,
	LOCK_PAUSE_US = 20000
};

/* A daemon that was just killed holds the lock until the kernel has finished its writes, so wait a little. */
static int take_lock(const char *dir, const char *path, struct err *err)
{
	int fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600), rc;

	if (fd < 0)
		return err_sys(err, "cannot write in the data directory %s", dir);
	for (unsigned tries = 1; (rc = flock(fd, LOCK_EX | LOCK_NB)) < 0 && errno == EWOULDBLOCK; tries++) {
		if (tries == LOCK_TRIES) {
			close(fd);
			return err_set(err, -EBUSY,
				       "the data directory %s is in use by another blkd; stop that one, "
				       "or choose another --data-dir",
				       dir);
		}
		usleep(LOCK_PAUSE_US);
	}
	return rc < 0 ? err_sys(err, "cannot lock %s", path) : 0;
}

struct data_dir data_dir_at(const char *path)
{
	return (struct data_dir){ .path = str_dup(path),
				  .lock_path = str_format("%s/lock", path),
				  .cache_path = str_format("%s/cache", path),
				  .meta_path = str_format("%s/meta", path),
				  .store_url = str_format("file://%s/store", path) };
}

int data_dir_claim(const char *path, struct data_dir *out, struct err *err)
{
	AUTO_FREE char *real_path = NULL;
	int rc = dir_make(path, 0700, err);

	if (rc < 0)
		return rc;
	real_path = realpath(path, NULL);
	if (!real_path)
		return err_sys(err, "cannot open the data directory %s", path);
	*out = data_dir_at(real_path);
	return take_lock(out->path, out->lock_path, err);
}

int data_dir_default_cache_bytes(const char *dir, const char *cache_path, uint64_t *bytes, struct err *err)
{
	struct statvfs space;
	struct stat file;
	uint64_t free_bytes;

	if (stat(cache_path, &file) == 0 && (uint64_t)file.st_size >= CACHE_BYTES_MIN) {
		*bytes = (uint64_t)file.st_size;
		return 0;
	}
	if (statvfs(dir, &space) < 0)
		return err_sys(err, "cannot tell the free space in %s", dir);
	free_bytes = space.f_bavail * space.f_frsize;
	*bytes = MIN(CACHE_BYTES_DEFAULT, free_bytes / 2 / MIB * MIB);
	if (*bytes < CACHE_BYTES_MIN)
		return err_set(err, -ENOSPC,
			       "only %s is free in %s, too little for a cache; free some space, or choose "
			       "another --data-dir",
			       size_text(free_bytes).text, dir);
	return 0;
}

/* Returns 0 if the filesystem does not record that kind of time. */
static uint64_t file_time_ns(const char *path, unsigned which)
{
	struct statx file;
	const struct statx_timestamp *time = which == STATX_BTIME ? &file.stx_btime : &file.stx_ctime;

	if (statx(AT_FDCWD, path, 0, which, &file) < 0 || !(file.stx_mask & which))
		return 0;
	return (uint64_t)time->tv_sec * NS_PER_S + time->tv_nsec;
}

struct file_times data_dir_file_times(const struct data_dir *dir)
{
	return (struct file_times){ file_time_ns(dir->cache_path, STATX_BTIME),
				    file_time_ns(dir->lock_path, STATX_CTIME) };
}
