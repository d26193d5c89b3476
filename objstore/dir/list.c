/*
 * Lists one page of the directory store's keys, on a worker thread. The walk goes in key order and the token
 * is the previous page's last key, so a page skips earlier folders and stats only the files that it returns.
 */
#include <dirent.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "objstore/backend.h"
#include "objstore/dir/files.h"

enum {
	/* Each page reads its folders again, so pages are larger than S3's 1000 keys. */
	PAGE_KEYS = 5000
};

struct walk {
	int root;
	const char *prefix, *after;
	struct store_reply *reply;
};

/* Paths relative to the root. That of a folder ends in a slash. */
struct paths {
	VEC(char *) all;
};

static int compare_paths(const void *a, const void *b)
{
	return strcmp(*(char *const *)a, *(char *const *)b);
}

static int fail(const struct walk *walk, const char *path)
{
	return err_set(&walk->reply->err, errno == EACCES ? -EACCES : -EAGAIN, "cannot read \"%s\": %s", path,
		       strerror(errno));
}

static bool is_folder_path(const char *path)
{
	return path[strlen(path) - 1] == '/';
}

static bool is_wanted(const struct walk *walk, const char *path)
{
	bool folder = is_folder_path(path);

	return strlen(path) < STORE_KEY_MAX &&
	       (str_starts(path, walk->prefix) || (folder && str_starts(walk->prefix, path))) &&
	       (strcmp(path, walk->after) > 0 || (folder && str_starts(walk->after, path)));
}

/* Returns 1 for a folder, 0 for anything else, or -1 and errno. */
static int entry_is_folder(DIR *dir, const struct dirent *entry)
{
	struct stat file;

	if (entry->d_type != DT_UNKNOWN && entry->d_type != DT_LNK)
		return entry->d_type == DT_DIR;
	if (fstatat(dirfd(dir), entry->d_name, &file, 0) < 0)
		return errno == ENOENT ? 0 : -1;
	return S_ISDIR(file.st_mode);
}

static int read_entries(const struct walk *walk, DIR *dir, const char *folder, struct paths *paths)
{
	for (;;) {
		const struct dirent *entry;
		char *path;
		int is_folder;

		errno = 0;
		entry = readdir(dir);
		if (!entry)
			return errno ? fail(walk, folder) : 0;
		if (!store_key_is_valid(entry->d_name))
			continue;
		is_folder = entry_is_folder(dir, entry);
		if (is_folder < 0)
			return fail(walk, folder);
		path = str_format("%s%s%s", folder, entry->d_name, is_folder ? "/" : "");
		if (is_wanted(walk, path))
			vec_push(&paths->all, path);
		else
			free(path);
	}
}

static int read_folder(const struct walk *walk, const char *folder, struct paths *paths)
{
	int fd = openat(walk->root, *folder ? folder : ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	DIR *dir = fd < 0 ? NULL : fdopendir(fd);
	int rc;

	if (!dir) {
		rc = fail(walk, folder);
		cleanup_close(&fd);
		return rc;
	}
	rc = read_entries(walk, dir, folder, paths);
	closedir(dir);
	vec_sort(&paths->all, compare_paths);
	return rc;
}

static int add_object(const struct walk *walk, const char *key, bool *needs_sync)
{
	struct store_reply *reply = walk->reply;
	char etag[STORE_ETAG_MAX];
	struct stat file;

	if (fstatat(walk->root, key, &file, 0) < 0)
		return errno == ENOENT ? 0 : fail(walk, key);
	if (!S_ISREG(file.st_mode))
		return 0;
	dir_format_etag(etag, &file);
	*needs_sync |= dir_may_be_unsynced(&file);
	vec_push(&reply->objects, (struct store_object){ .key = str_dup(key),
							 .size_bytes = (uint64_t)file.st_size,
							 .modified_unix_ns = modified_ns(&file),
							 .version = store_version(etag) });
	if (reply->objects.len == PAGE_KEYS)
		reply->token = str_dup(key);
	return 0;
}

static int walk_folder(const struct walk *walk, const char *folder)
{
	struct paths paths = { 0 };
	bool needs_sync = false;
	int rc = read_folder(walk, folder, &paths);

	for (size_t i = 0; i < paths.all.len && rc == 0 && !walk->reply->token; i++) {
		const char *path = paths.all.items[i];

		rc = is_folder_path(path) ? walk_folder(walk, path) : add_object(walk, path, &needs_sync);
	}
	if (rc == 0 && needs_sync) {
		AUTO_FREE char *inside = str_format("%sfile", folder);

		rc = dir_sync_folder_of(walk->root, inside, &walk->reply->err);
	}
	for (size_t i = 0; i < paths.all.len; i++)
		free(paths.all.items[i]);
	free(paths.all.items);
	return rc;
}

int dir_list(int root, const struct store_request *request, struct store_reply *reply)
{
	struct walk walk = { .root = root,
			     .prefix = request->key,
			     .after = request->token   ? request->token
				      : request->after ? request->after
						       : "",
			     .reply = reply };

	return walk_folder(&walk, "");
}
