/*
 * Reads, writes and deletes the directory store's objects, on worker threads. A write goes to a draft (a
 * temporary file), which is synced and then renamed into place under a lock on the key. Other processes
 * honour that lock too. An ETag is the file's modification time and size. Each write stamps a later time than
 * that of the file it replaces, so a key's ETag does not repeat.
 */
#include "objstore/dir/files.h"

#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <libgen.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/random.h>
#include <time.h>
#include <unistd.h>

#include "base/file.h"
#include "base/table.h"
#include "objstore/dir/reserve.h"

enum {
	/*
	 * Locks are held briefly. After about 2 s the attempt fails, so a stuck process cannot hang a worker.
	 */
	LOCK_TRIES = 2000,
	LOCK_PAUSE_US = 1000,
	/* Draws on the reserve for one write. 16 empty it, and other writers may refill it meanwhile. */
	DRAWS_MAX = 32,
	/* After this long the kernel has written a rename back, even if its writer died before the sync. */
	WRITEBACK_S = 60,
};

void dir_format_etag(char etag[STORE_ETAG_MAX], const struct stat *file)
{
	snprintf(etag, STORE_ETAG_MAX, "%" PRIx64 "-%" PRIx64, modified_ns(file), (uint64_t)file->st_size);
}

static bool names_no_file(int error)
{
	return error == ENOENT || error == ENOTDIR;
}

static int no_room(struct err *err)
{
	return err_set(err, -ENOSPC,
		       "the store is full; run `blkctl gc`, or add space or quota to its filesystem");
}

/*
 * Turns errno into a result of store.h. Codes such as ENOENT and ESTALE must not be passed on as they are,
 * since callers would take them for a missing object or a failed condition.
 */
static int fail(struct err *err, const char *action)
{
	int error = errno;
	bool transient =
		error == ENOENT || error == ESTALE || error == ERANGE || error == EMFILE || error == EAGAIN;

	if (error == ENOSPC || error == EDQUOT)
		return no_room(err);
	return err_set(err,
		       transient || error <= 0 ? -EAGAIN
		       : error == EACCES       ? -EACCES
					       : -EIO,
		       "cannot %s: %s", action, strerror(error));
}

int dir_sync_folder_of(int root, const char *key, struct err *err)
{
	AUTO_FREE char *copy = str_dup(key);
	AUTO_CLOSE int fd = openat(root, dirname(copy), O_RDONLY | O_DIRECTORY | O_CLOEXEC);

	return fd < 0 || fsync(fd) < 0 ? fail(err, "sync its folder") : 0;
}

bool dir_may_be_unsynced(const struct stat *file)
{
	return file->st_mtime + WRITEBACK_S > time(NULL);
}

int dir_get(int root, const struct store_request *request, struct store_reply *reply)
{
	AUTO_CLOSE int fd = openat(root, request->key, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
	uint64_t offset = request->len ? request->offset : 0, len;
	struct stat file;
	ssize_t got;

	if (fd < 0 ? !names_no_file(errno) : fstat(fd, &file) < 0)
		return fail(&reply->err, "open it");
	if (fd < 0 || !S_ISREG(file.st_mode))
		return err_set(&reply->err, -ENOENT, "no such object");
	len = request->len ? request->len : (uint64_t)file.st_size;
	if (len > STORE_OBJECT_MAX)
		return err_set(&reply->err, -EFBIG, "it is larger than an object may be");
	if (lseek(fd, (off_t)offset, SEEK_SET) < 0)
		return fail(&reply->err, "read it");
	got = fd_read_all(fd, buf_reserve(&reply->body, len), len);
	if (got < 0)
		return fail(&reply->err, "read it");
	if ((uint64_t)got < len)
		return err_set(&reply->err, -ERANGE, "the object is shorter than the range");
	reply->body.len = len;
	dir_format_etag(reply->etag, &file);
	return !request->len && dir_may_be_unsynced(&file)
		       ? dir_sync_folder_of(root, request->key, &reply->err)
		       : 0;
}

/* Locks the byte of DIR_LOCKS that the key hashes to. Returns a descriptor; closing it releases the lock. */
static int lock_key(int root, const char *key, struct err *err)
{
	struct flock range = { .l_type = F_WRLCK, .l_start = (off_t)(hash_str(key) >> 34), .l_len = 1 };
	int fd = openat(root, DIR_LOCKS, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
	int rc;

	if (fd < 0)
		return fail(err, "open " DIR_LOCKS);
	for (int tries = 0; tries < LOCK_TRIES; tries++) {
		if (fcntl(fd, F_OFD_SETLK, &range) == 0)
			return fd;
		if (errno != EAGAIN && errno != EACCES)
			break;
		usleep(LOCK_PAUSE_US);
	}
	rc = fail(err, "lock it against other daemons");
	close(fd);
	return rc;
}

static int make_parents(int root, const char *key, struct err *err)
{
	for (const char *slash = strchr(key, '/'); slash; slash = strchr(slash + 1, '/')) {
		AUTO_FREE char *folder = str_format("%.*s", (int)(slash - key), key);
		int rc = 0;

		if (mkdirat(root, folder, 0777) == 0)
			rc = dir_sync_folder_of(root, folder, err);
		else if (errno != EEXIST)
			rc = fail(err, "make its folder");
		if (rc < 0)
			return rc;
	}
	return 0;
}

/* Checks the request's condition. Sets *old_ns to the existing object's modification time, or 0. */
static int check_condition(int root, const struct store_request *request, uint64_t *old_ns, struct err *err)
{
	char etag[STORE_ETAG_MAX] = "";
	struct stat file;

	*old_ns = 0;
	if (fstatat(root, request->key, &file, 0) == 0) {
		*old_ns = modified_ns(&file);
		dir_format_etag(etag, &file);
	} else if (errno != ENOENT) {
		return fail(err, "stat it");
	}
	if (request->condition == STORE_IF_ABSENT && *etag)
		return err_set(err, -ESTALE, "the object exists already");
	if (request->condition == STORE_IF_MATCH && (!*etag || strcmp(etag, request->etag) != 0))
		return err_set(err, -ESTALE, "the object has changed");
	return 0;
}

/* Gives the draft a time after old_ns, and syncs it. The step grows, as a filesystem may round times down. */
static int stamp_draft(int fd, uint64_t old_ns, struct stat *draft, struct err *err)
{
	struct timespec now;

	clock_gettime(CLOCK_REALTIME, &now);
	for (uint64_t step_ns = 1; step_ns <= 10 * NS_PER_S; step_ns *= 10) {
		uint64_t ns = MAX((uint64_t)now.tv_sec * NS_PER_S + (uint64_t)now.tv_nsec, old_ns + step_ns);
		struct timespec stamp = { .tv_sec = (time_t)(ns / NS_PER_S),
					  .tv_nsec = (long)(ns % NS_PER_S) };

		if (futimens(fd, (struct timespec[]){ stamp, stamp }) < 0 || fstat(fd, draft) < 0)
			return fail(err, "set its time");
		if (modified_ns(draft) > old_ns)
			return fsync(fd) < 0 ? fail(err, "sync it") : 0;
	}
	return err_set(err, -ENOTSUP, "the filesystem does not keep the times of files");
}

static int move_into_place(int root, const char *name, int fd, struct stat *draft,
			   const struct store_request *request, struct err *err)
{
	AUTO_CLOSE int lock = lock_key(root, request->key, err);
	uint64_t old_ns = 0;
	int rc = lock < 0 ? lock : check_condition(root, request, &old_ns, err);

	if (rc == 0 && old_ns >= modified_ns(draft))
		rc = stamp_draft(fd, old_ns, draft, err);
	if (rc == 0 && renameat(root, name, root, request->key) < 0)
		return fail(err, "move it into place");
	return rc;
}

static int write_draft(int fd, const struct store_request *request, struct err *err)
{
	/* The lock tells dir_remove_stale_drafts that the writer is alive. */
	if (flock(fd, LOCK_EX | LOCK_NB) < 0 || fd_write_all(fd, request->data, request->len) < 0)
		return fail(err, "write it");
	return 0;
}

static int put_once(int root, const struct store_request *request, struct store_reply *reply)
{
	AUTO_FREE char *name = NULL;
	AUTO_CLOSE int fd = -1;
	struct err *err = &reply->err;
	struct stat draft = { 0 };
	uint64_t old_ns, random;
	int rc = check_condition(root, request, &old_ns, err);

	if (rc == 0 && old_ns == 0)
		rc = make_parents(root, request->key, err);
	if (rc < 0)
		return rc;
	if (getrandom(&random, sizeof(random), 0) < 0)
		return fail(err, "name a temporary file");
	name = str_format(DIR_DRAFTS "/%016" PRIx64, random);
	fd = openat(root, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
	if (fd < 0)
		return fail(err, "create it");
	rc = write_draft(fd, request, err);
	if (rc == 0)
		rc = stamp_draft(fd, old_ns, &draft, err);
	if (rc == 0)
		rc = move_into_place(root, name, fd, &draft, request, err);
	if (rc < 0) {
		unlinkat(root, name, 0);
		return rc;
	}
	dir_format_etag(reply->etag, &draft);
	return dir_sync_folder_of(root, request->key, err);
}

/* Calls change under the reserve's lock. If change returns false, the store is reported as full. */
static int change_reserve(int root, bool (*change)(int root, const struct store_request *request),
			  const struct store_request *request, struct err *err)
{
	AUTO_CLOSE int lock = lock_key(root, DIR_RESERVE, err);

	return lock < 0 ? lock : change(root, request) ? 0 : no_room(err);
}

int dir_put(int root, const struct store_request *request, struct store_reply *reply)
{
	int rc = reserve_is_short(root, request) ? change_reserve(root, reserve_refill, request, &reply->err)
						 : 0;

	for (int draws = 0; rc == 0 && (rc = put_once(root, request, reply)) == -ENOSPC && draws < DRAWS_MAX;
	     draws++)
		rc = change_reserve(root, reserve_draw, request, &reply->err);
	return rc;
}

/*
 * Once the file is gone, nothing makes the key's next file later than it. So the time has to be past, even as
 * a filesystem rounds it: one that keeps no fractions may round to two seconds.
 */
static int check_deletable(int root, const struct store_request *request, struct err *err)
{
	struct timespec now;
	uint64_t old_ns;
	int rc = check_condition(root, request, &old_ns, err);

	clock_gettime(CLOCK_REALTIME, &now);
	if (rc == 0 && old_ns + (old_ns % NS_PER_S ? 0 : 2 * NS_PER_S) >=
			       (uint64_t)now.tv_sec * NS_PER_S + (uint64_t)now.tv_nsec)
		return err_set(err, -ESTALE, "the time of its file is not yet past");
	return rc;
}

/* Returns 1 if it removed a file. */
static int unlink_object(int root, const struct store_request *request, struct err *err)
{
	AUTO_CLOSE int lock = -1;
	int rc = 0;

	if (request->condition == STORE_IF_MATCH) {
		lock = lock_key(root, request->key, err);
		rc = lock < 0 ? lock : check_deletable(root, request, err);
	}
	if (rc < 0)
		return rc;
	if (unlinkat(root, request->key, 0) == 0)
		return 1;
	return names_no_file(errno) || errno == EISDIR ? 0 : fail(err, "remove it");
}

int dir_delete(int root, const struct store_request *request, struct store_reply *reply)
{
	int rc = unlink_object(root, request, &reply->err);

	return rc > 0 ? dir_sync_folder_of(root, request->key, &reply->err) : rc;
}

void dir_remove_stale_drafts(int root)
{
	AUTO_CLOSE int drafts = openat(root, DIR_DRAFTS, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	struct dirent **entries = NULL;
	int count = scandirat(root, DIR_DRAFTS, &entries, NULL, NULL);

	for (int i = 0; i < count; i++) {
		AUTO_CLOSE int fd = openat(drafts, entries[i]->d_name, O_WRONLY | O_NONBLOCK | O_CLOEXEC);

		if (fd >= 0 && flock(fd, LOCK_EX | LOCK_NB) == 0)
			unlinkat(drafts, entries[i]->d_name, 0);
		free(entries[i]);
	}
	free(entries);
}
