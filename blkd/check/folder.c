/* Tests rights with faccessat, and by creating an unnamed file, which also finds a read-only filesystem. */
#include "blkd/check/folder.h"

#include <dirent.h>
#include <fcntl.h>
#include <libgen.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/mem.h"

/* Finds the folder, or the nearest one above it that exists. It walks up the path as dir_make does. */
static int find_nearest(const char *path, char **out, struct err *err)
{
	AUTO_FREE char *copy = str_dup(path);
	struct stat found;

	if (stat(path, &found) == 0) {
		if (!S_ISDIR(found.st_mode))
			return err_set(err, -ENOTDIR, "%s exists and is not a folder", path);
		*out = str_dup(path);
		return 0;
	}
	if (errno != ENOENT)
		return err_sys(err, "cannot reach the folder %s", path);
	if (lstat(path, &found) == 0)
		return err_set(err, -ENOENT, "%s is a link that leads nowhere", path);
	if (strlen(basename(copy)) > NAME_MAX)
		return err_set(err, -ENAMETOOLONG, "a folder's name can have at most %d bytes", NAME_MAX);
	return find_nearest(dirname(copy), out, err);
}

/* NFS and FUSE have no O_TMPFILE, so there the file has a name for an instant. */
int folder_open_scratch(const char *folder, struct err *err)
{
	AUTO_FREE char *path = str_format("%s/" SCRATCH_NAME, folder);
	int fd = open(folder, O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);

	if (fd < 0 && errno == EOPNOTSUPP && (fd = mkostemp(path, O_CLOEXEC)) >= 0)
		unlink(path);
	return fd < 0 ? err_sys(err, "cannot make a file in %s", folder) : fd;
}

int folder_try_entry(const char *path, struct err *err)
{
	struct stat found;
	int rc = stat(path, &found);

	if (rc == 0)
		rc = faccessat(AT_FDCWD, path, R_OK | W_OK | (S_ISDIR(found.st_mode) ? X_OK : 0), AT_EACCESS);
	return rc == 0 || errno == ENOENT ? 0 : err_sys(err, "cannot read and write %s", path);
}

int folder_try(const char *path, char **nearest, struct err *err)
{
	AUTO_FREE char *folder = NULL;
	AUTO_CLOSE int fd = -1;
	int rc = find_nearest(path, &folder, err);

	if (rc == 0)
		rc = folder_try_entry(folder, err);
	if (rc < 0)
		return rc;
	fd = folder_open_scratch(folder, err);
	if (fd < 0)
		return fd;
	*nearest = str_dup(folder);
	return 0;
}

int folder_try_entries(const char *path, bool only_folders, struct err *err)
{
	int rc = folder_try_entry(path, err);
	DIR *folder = rc == 0 ? opendir(path) : NULL;

	if (!folder)
		return rc < 0 || errno == ENOENT ? rc : err_sys(err, "cannot open the folder %s", path);
	for (const struct dirent *entry; rc == 0 && (entry = readdir(folder));) {
		AUTO_FREE char *inner = str_format("%s/%s", path, entry->d_name);

		if (entry->d_name[0] != '.' && strcmp(entry->d_name, "lost+found") != 0 &&
		    (!only_folders || entry->d_type != DT_REG))
			rc = folder_try_entry(inner, err);
	}
	closedir(folder);
	return rc;
}
