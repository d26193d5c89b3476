/*
 * The steps for the cache's filesystem and devices. The first runs the daemon's disk code on a small, unnamed
 * scratch file, and only reads an existing cache file. It calculates whether the cache fits and does not
 * allocate the space, which could fill the filesystem under a running daemon.
 */
#include <fcntl.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "base/fiber.h"
#include "base/units.h"
#include "blkd/check/folder.h"
#include "blkd/check/steps.h"
#include "cache/devices.h"

/* Several blocks, and small enough to fit on a filesystem that is nearly full. */
#define SCRATCH_BYTES (64 * KIB)
#define USE_LOCAL "put --data-dir on ext4 or XFS on a local device"

#define IN_MEMORY "is in memory, so a reboot loses every write that is not yet in the store, flushed or not"
#define ON_NETWORK "is not on a local device, so every flush and every miss of the page cache is slow"

/* Types are statfs's magic numbers, some of which are in no header. ext2 and ext3 share that of ext4. */
static const struct filesystem {
	uint32_t type;
	const char *name, *drawback;
} filesystems[] = {
	{ 0xef53, "ext4" },
	{ 0x58465342, "XFS" },
	{ 0x9123683e, "btrfs" },
	{ 0x01021994, "tmpfs", IN_MEMORY },
	{ 0x858458f6, "ramfs", IN_MEMORY },
	{ 0x794c7630, "overlayfs",
	  "is deleted with its container, along with the writes that are not yet in the store" },
	{ 0x2fc12fc1, "ZFS", "copies on write, so the cache's space cannot be reserved" },
	{ 0x65735546, "FUSE", "keeps flushed writes only if its server does" },
	{ 0x6969, "NFS", ON_NETWORK },
	{ 0xff534d42, "SMB", ON_NETWORK },
	{ 0xfe534d42, "SMB", ON_NETWORK },
	{ 0x00c36400, "CephFS", ON_NETWORK },
	{ 0x01021997, "9p", ON_NETWORK },
	{ 0x0bd00bd0, "Lustre", ON_NETWORK },
};

static void check_type(const char *folder, const struct statfs *found)
{
	const struct filesystem *known = NULL;

	for (size_t i = 0; i < ARRAY_LEN(filesystems); i++)
		if (filesystems[i].type == (uint32_t)found->f_type)
			known = &filesystems[i];
	if (!known)
		report(FINDING_WARNING, "cache.filesystem",
		       "%s is on a filesystem that blkd does not know, of type %#x; " USE_LOCAL, folder,
		       (uint32_t)found->f_type);
	else if (known->drawback)
		report(FINDING_WARNING, "cache.filesystem", "%s is on %s, which %s; " USE_LOCAL, folder,
		       known->name, known->drawback);
	else
		report(FINDING_OK, "cache.filesystem", "%s is on %s", folder, known->name);
}

/* A seek beyond the largest file that the filesystem can hold fails. */
static int try_size(const struct check_state *state, struct err *err)
{
	uint64_t bytes = state->cache_bytes;
	AUTO_CLOSE int fd = folder_open_scratch(state->folder, err);
	struct rlimit limit;

	if (bytes / BLOCK_BYTES > UINT32_MAX)
		return err_set(err, -EFBIG, "a cache must be smaller than 16 TiB");
	if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && bytes > limit.rlim_cur)
		return err_set(
			err, -EFBIG,
			"this process may write files of only %s; raise `ulimit -f`, or lower --cache-size",
			size_text(limit.rlim_cur).text);
	if (fd >= 0 && lseek(fd, (off_t)bytes, SEEK_SET) < 0)
		return err_set(err, -EFBIG, "the filesystem cannot hold a file of %s", size_text(bytes).text);
	return MIN(fd, 0);
}

static int choose_size(struct check_state *state, struct err *err)
{
	uint64_t bytes = state->cache_bytes;
	int rc = bytes ? 0 : data_dir_default_cache_bytes(state->folder, state->dir.cache_path, &bytes, err);

	if (rc < 0)
		return rc;
	state->cache_bytes = bytes;
	return try_size(state, err);
}

static void check_room(struct check_state *state, const struct statfs *found)
{
	uint64_t free_bytes = found->f_bavail * (uint64_t)found->f_frsize, growth_bytes, rocksdb_bytes;
	struct stat file = { 0 };
	struct err err;

	if (choose_size(state, &err) < 0) {
		report_err(FINDING_FAILURE, "cache.room", &err, "lower --cache-size");
		return;
	}
	stat(state->dir.cache_path, &file);
	growth_bytes = state->cache_bytes - MIN((uint64_t)file.st_size, state->cache_bytes);
	rocksdb_bytes = pages_on_disk_bytes(state->cache_bytes);
	if (growth_bytes > free_bytes)
		report(FINDING_FAILURE, "cache.room",
		       "a cache of %s needs %s more, and %s is free; free some space or lower --cache-size",
		       size_text(state->cache_bytes).text, size_text(growth_bytes).text,
		       size_text(free_bytes).text);
	else if (free_bytes - growth_bytes < rocksdb_bytes)
		report(FINDING_WARNING, "cache.room",
		       "a cache of %s leaves %s free, and RocksDB may take %s; free some space or lower "
		       "--cache-size",
		       size_text(state->cache_bytes).text, size_text(free_bytes - growth_bytes).text,
		       size_text(rocksdb_bytes).text);
	else
		report(FINDING_OK, "cache.room", "a cache of %s leaves %s free",
		       size_text(state->cache_bytes).text, size_text(free_bytes - growth_bytes).text);
}

/*
 * Opens fd as a disk, which takes fd over. It uses any engine that works, so that a wrong --io-engine does
 * not hide other findings.
 */
static int adopt(const struct check_state *state, int fd, struct disk_config config, struct disk **out,
		 struct err *err)
{
	config.engine = state->has_uring ? DISK_ENGINE_URING : DISK_ENGINE_AIO;
	return disk_adopt(fiber_loop(), fd, &config, out, err);
}

/* Some filesystems accept fallocate and reserve nothing, so the file's blocks are counted. */
static void check_reserved(const struct disk *disk, int fd, const char *path, const char *remedy)
{
	struct stat file = { 0 };
	struct err err;

	if (fstat(fd, &file) < 0 || file.st_blocks * 512 < file.st_size)
		report(FINDING_WARNING, "cache.preallocation",
		       "the space of %s is not reserved, so its writes fail if the filesystem fills; %s",
		       path, remedy);
	else if (disk_check_overwrites(disk, path, &err) < 0)
		report_err(FINDING_WARNING, "cache.preallocation", &err, USE_LOCAL);
	else
		report(FINDING_OK, "cache.preallocation", "the cache file's space is reserved in advance");
}

/* Checks an existing cache file. Returns true if it opened one, and so has reported cache.preallocation. */
static bool check_old_file(struct check_state *state)
{
	const char *path = state->dir.cache_path;
	struct disk *disk = NULL;
	struct stat file;
	struct err err;
	int fd, rc;

	if (stat(path, &file) < 0 || (S_ISREG(file.st_mode) && file.st_size == 0))
		return false;
	if (!S_ISREG(file.st_mode))
		rc = err_set(&err, -EINVAL, "%s is not a file", path);
	else if ((fd = open(path, O_RDONLY | O_CLOEXEC)) < 0)
		rc = err_sys(&err, "cannot open %s", path);
	else
		rc = adopt(state, fd, (struct disk_config){ .path = path }, &disk, &err);
	if (rc == 0) {
		check_reserved(disk, fd, path,
			       "stop the daemon and fill its holes with fallocate(1), or " USE_LOCAL);
		rc = super_load(disk, &state->super, &err);
		if (rc == -ENOENT)
			rc = 0;
	}
	if (rc < 0)
		report_err(FINDING_FAILURE, "cache.file", &err, "fix that, or choose another --data-dir");
	else
		report(FINDING_OK, "cache.file", "%s is %s", path,
		       state->super.serial ? "in a format that this blkd reads" : "not formatted yet");
	disk_close(disk);
	return disk != NULL;
}

static int write_and_read(struct disk *disk, struct err *err)
{
	AUTO_FREE uint8_t *written = mem_alloc_pages(SCRATCH_BYTES), *read = mem_alloc_pages(SCRATCH_BYTES);
	int rc;

	loop_random(fiber_loop(), written, SCRATCH_BYTES);
	rc = disk_call(disk, DISK_WRITE, written, SCRATCH_BYTES, 0);
	if (rc == 0)
		rc = disk_call(disk, DISK_SYNC, NULL, 0, 0);
	if (rc == 0)
		rc = disk_call(disk, DISK_READ, read, SCRATCH_BYTES, 0);
	if (rc < 0)
		return err_set(err, rc, "cannot write, sync and read a file: %s", strerror(-rc));
	return memcmp(written, read, SCRATCH_BYTES)
		       ? err_set(err, -EIO, "a file did not read back as it was written")
		       : 0;
}

static void check_fast_reads(const struct disk *disk, const char *path)
{
	struct err err;

	if (disk_check_fast_reads(disk, path, &err) < 0)
		report_err(FINDING_WARNING, "cache.fast_reads", &err, USE_LOCAL);
	else
		report(FINDING_OK, "cache.fast_reads", "reads from the page cache take the fast path");
}

static void report_io(const struct check_state *state, const struct disk *disk, int rc, const struct err *err)
{
	/* A full filesystem is no failure if the cache file is already allocated: the daemon can run. */
	if ((rc == -ENOSPC || rc == -EDQUOT) && state->super.serial)
		report(FINDING_WARNING, "cache.io", "not tested, as no scratch file fits; free some space");
	else if (rc < 0)
		report_err(FINDING_FAILURE, "cache.io", err, "check the device, or " USE_LOCAL);
	else
		report(FINDING_OK, "cache.io",
		       "a file was written, synced and read back, with the engine %s%s",
		       disk_engine_name(disk), state->config->direct ? " and O_DIRECT" : "");
}

static void check_new_file(const struct check_state *state, bool has_old_file)
{
	AUTO_FREE char *path = str_format("%s/cache", state->folder);
	struct disk_config config = { path, SCRATCH_BYTES, .direct = state->config->direct };
	struct disk *disk = NULL;
	struct err err;
	int fd = folder_open_scratch(state->folder, &err);
	int rc = fd < 0 ? fd : adopt(state, fd, config, &disk, &err);

	if (!has_old_file && disk)
		check_reserved(disk, fd, state->dir.cache_path, USE_LOCAL);
	else if (!has_old_file)
		report_untested("cache.preallocation", "cache.io");
	report_io(state, disk, rc < 0 ? rc : write_and_read(disk, &err), &err);
	if (!config.direct && disk)
		check_fast_reads(disk, state->folder);
	else if (!config.direct)
		report_untested("cache.fast_reads", "cache.io");
	disk_close(disk);
}

static void report_files_untested(const struct check_state *state, const char *other_name)
{
	report_untested("cache.preallocation", other_name);
	report_untested("cache.io", other_name);
	if (!state->config->direct)
		report_untested("cache.fast_reads", other_name);
}

void check_cache(struct check_state *state)
{
	struct statfs found;

	state->cache_bytes = state->config->cache_bytes / MIB * MIB;
	if (!state->folder || statfs(state->folder, &found) < 0) {
		report_untested("cache.filesystem", "data_dir.rights");
		report_untested("cache.room", "data_dir.rights");
		report_files_untested(state, "data_dir.rights");
		return;
	}
	check_type(state->folder, &found);
	check_room(state, &found);
	if (state->has_uring || state->has_aio)
		check_new_file(state, check_old_file(state));
	else
		report_files_untested(state, "engine.aio");
}

static void check_device(struct check_state *state, const char *path)
{
	struct disk_config config = { path, .engine = state->has_uring ? DISK_ENGINE_URING : DISK_ENGINE_AIO,
				      .direct = state->config->direct };
	struct device_config device = { path };

	if (disk_open_device(fiber_loop(), config, true, &device.disk, &device.problem) < 0 ||
	    device_examine(&device, state->super.identity, state->super.segment_blocks, &device.problem) <
		    0) {
		report_err(FINDING_FAILURE, "cache.device", &device.problem, "correct --cache-device");
	} else {
		state->device_bytes += disk_size_bytes(device.disk);
		if ((state->cache_bytes + state->device_bytes) / BLOCK_BYTES > UINT32_MAX)
			report(FINDING_FAILURE, "cache.device", DEVICE_TOO_LARGE, path);
		else
			report(FINDING_OK, "cache.device", "%s has %s, and is blank or this node's", path,
			       size_text(disk_size_bytes(device.disk)).text);
	}
	disk_close(device.disk);
}

void check_devices(struct check_state *state)
{
	for (size_t i = 0; i < state->config->cache_devices.list.len; i++) {
		if (state->has_uring || state->has_aio)
			check_device(state, state->config->cache_devices.list.items[i]);
		else
			report_untested("cache.device", "engine.aio");
	}
}
