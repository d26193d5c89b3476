/* The copy's name comes from the command line, and never from the guest. */
#include "tools/blkctl/files/target.h"

#include <dirent.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "tools/blkctl/files/extract.h"
#include "tools/blkctl/teardown.h"

static bool is_dots(const char *name)
{
	return strcmp(name, ".") == 0 || strcmp(name, "..") == 0;
}

/* As with cp, the copy goes into a folder that exists, unless the source has no name of its own. */
static char *choose_path(const char *given, const char *source)
{
	AUTO_FREE char *source_copy = str_dup(source);
	const char *name = basename(source_copy);
	struct stat status;

	if (stat(given, &status) == 0 && S_ISDIR(status.st_mode) && *name != '/' && !is_dots(name))
		return str_format("%s/%s", given, name);
	return str_dup(given);
}

int cp_target_open(struct cp_target *target, const char *given, const char *source, struct err *err)
{
	AUTO_FREE char *path_copy = choose_path(given, source);
	char *folder;

	*target = (struct cp_target){ str_dup(path_copy), -1 };
	folder = str_format("%s/.blkctl-XXXXXX", dirname(path_copy));
	if (!mkdtemp(folder)) {
		int rc = err_sys(err, "cannot write %s", target->path);

		free(folder);
		return rc;
	}
	teardown_add_path(folder);
	target->folder_fd = open(folder, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
	return target->folder_fd < 0 ? err_sys(err, "cannot write %s", target->path) : 0;
}

static bool is_empty_folder(const char *path)
{
	DIR *folder = opendir(path);
	const struct dirent *entry;

	if (!folder)
		return false;
	do
		entry = readdir(folder);
	while (entry && is_dots(entry->d_name));
	closedir(folder);
	return !entry;
}

int cp_target_check(void *arg, uint32_t mode, struct err *err)
{
	const char *path = ((const struct cp_target *)arg)->path;
	AUTO_FREE char *path_copy = str_dup(path);
	struct stat old;

	if (lstat(path, &old) < 0)
		return errno == ENOENT && (S_ISDIR(mode) || path[strlen(path) - 1] != '/')
			       ? 0
			       : err_sys(err, "cannot write %s", path);
	if (!S_ISDIR(mode))
		return S_ISREG(old.st_mode)
			       ? 0
			       : err_set(err, -EEXIST,
					 "%s exists and is not a regular file; name another place, "
					 "or use cat",
					 path);
	if (S_ISDIR(old.st_mode) && !is_dots(basename(path_copy)) && is_empty_folder(path))
		return 0;
	return err_set(err, -EEXIST, "%s exists, and cp does not merge a folder into it; name a new folder",
		       path);
}

int cp_target_commit(const struct cp_target *target, struct err *err)
{
	if (renameat(target->folder_fd, EXTRACT_TOP, AT_FDCWD, target->path) < 0)
		return err_sys(err, "cannot write %s", target->path);
	return 0;
}

void cp_target_close(struct cp_target *target)
{
	cleanup_close(&target->folder_fd);
	free(target->path);
}
