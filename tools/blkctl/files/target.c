/* The only thing that cp ever replaces is a regular file whose name is on the command line. */
#include "tools/blkctl/files/target.h"

#include <dirent.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "tools/blkctl/files/escape.h"
#include "tools/blkctl/files/extract.h"
#include "tools/blkctl/teardown.h"

static bool is_dots(const char *name)
{
	return strcmp(name, ".") == 0 || strcmp(name, "..") == 0;
}

/* As with cp, the copy goes into a folder that exists, under the source's name if that has one. */
static struct cp_target choose(const char *given, const char *source)
{
	AUTO_FREE char *source_copy = str_dup(source);
	const char *name = basename(source_copy);
	struct stat status;
	bool is_folder = stat(given, &status) == 0 && S_ISDIR(status.st_mode);

	if (is_folder && *name != '/' && !is_dots(name))
		return (struct cp_target){ str_format("%s/%s", given, name), false, -1 };
	return (struct cp_target){ str_dup(given), is_folder, -1 };
}

int cp_target_open(struct cp_target *target, const char *given, const char *source, struct err *err)
{
	AUTO_FREE char *path_copy = NULL, *folder = NULL;

	*target = choose(given, source);
	path_copy = str_dup(target->path);
	folder = str_format("%s/.blkctl-XXXXXX", target->takes_entries ? path_copy : dirname(path_copy));
	if (!mkdtemp(folder))
		return err_sys(err, "cannot write %s", target->path);
	teardown_add_path(str_dup(folder));
	target->folder_fd = open(folder, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
	return target->folder_fd < 0 ? err_sys(err, "cannot write %s", target->path) : 0;
}

int cp_target_check(void *arg, uint32_t mode, struct err *err)
{
	const struct cp_target *target = arg;
	const char *path = target->path;
	struct stat old;

	if (target->takes_entries)
		return 0;
	if (lstat(path, &old) < 0)
		return errno == ENOENT && (S_ISDIR(mode) || path[strlen(path) - 1] != '/')
			       ? 0
			       : err_sys(err, "cannot write %s", path);
	if (S_ISDIR(mode))
		return err_set(err, -EEXIST, "%s exists, and cp does not merge folders; name another place",
			       path);
	if (!S_ISREG(old.st_mode))
		return err_set(err, -EEXIST,
			       "%s exists and is not a regular file; name another place, or use cat", path);
	return 0;
}

static int refuse_entry(const struct cp_target *target, const char *name, int code, struct err *err)
{
	AUTO_FREE char *escaped = escape_name(name);

	return err_set(err, -code, "cannot write %s/%s: %s%s", target->path, escaped, strerror(code),
		       code == EEXIST ? ", and cp does not merge folders; name another place" : "");
}

static int is_entry(const struct dirent *entry)
{
	return !is_dots(entry->d_name);
}

/* Moves nothing unless all the names are free. */
static int move_entries(const struct cp_target *target, struct dirent **entries, int count, struct err *err)
{
	AUTO_CLOSE int from =
		openat(target->folder_fd, EXTRACT_TOP, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
	AUTO_CLOSE int to = open(target->path, O_PATH | O_DIRECTORY | O_CLOEXEC);
	struct stat old;

	for (int i = 0; i < count; i++)
		if (fstatat(to, entries[i]->d_name, &old, AT_SYMLINK_NOFOLLOW) == 0)
			return refuse_entry(target, entries[i]->d_name, EEXIST, err);
	for (int i = 0; i < count; i++)
		if (renameat(from, entries[i]->d_name, to, entries[i]->d_name) < 0)
			return refuse_entry(target, entries[i]->d_name, errno, err);
	return 0;
}

int cp_target_commit(const struct cp_target *target, struct err *err)
{
	AUTO_FREE struct dirent **entries = NULL;
	int count, rc;

	if (!target->takes_entries)
		return renameat(target->folder_fd, EXTRACT_TOP, AT_FDCWD, target->path) < 0
			       ? err_sys(err, "cannot write %s", target->path)
			       : 0;
	count = scandirat(target->folder_fd, EXTRACT_TOP, &entries, is_entry, NULL);
	if (count < 0)
		return err_sys(err, "cannot write %s", target->path);
	rc = move_entries(target, entries, count, err);
	while (count--)
		free(entries[count]);
	return rc;
}

void cp_target_close(struct cp_target *target)
{
	cleanup_close(&target->folder_fd);
	free(target->path);
}
