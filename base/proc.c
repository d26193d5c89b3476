/* Parses the text files under /proc. */
#include "base/proc.h"

#include <linux/magic.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <sys/vfs.h>

#include "base/mem.h"

char *proc_field(const char *path, const char *label)
{
	FILE *file = fopen(path, "re");
	AUTO_FREE char *line = NULL;
	char *found = NULL;
	size_t room = 0;

	if (!file)
		return NULL;
	while (!found && getline(&line, &room, file) > 0)
		if (str_starts(line, label))
			found = str_dup(line + strlen(label));
	fclose(file);
	return found;
}

int64_t proc_sysctl(const char *name)
{
	AUTO_FREE char *path = str_format("/proc/sys/%s", name);
	AUTO_FREE char *text = proc_field(path, "");

	return text ? strtoll(text, NULL, 10) : -1;
}

const char *proc_virtualisation_flag(void)
{
	AUTO_FREE char *flags = proc_field("/proc/cpuinfo", "flags");

	for (char *rest = flags; rest;) {
		const char *flag = strsep(&rest, " \n");

		if (strcmp(flag, "vmx") == 0)
			return "vmx";
		if (strcmp(flag, "svm") == 0)
			return "svm";
	}
	return flags ? "" : NULL;
}

static bool lists_flock(const char *place)
{
	FILE *locks = fopen("/proc/locks", "re");
	AUTO_FREE char *line = NULL;
	size_t room = 0;
	bool found = false;

	if (!locks)
		return false;
	while (!found && getline(&line, &room, locks) > 0)
		found = strstr(line, " FLOCK ") && strstr(line, place);
	fclose(locks);
	return found;
}

/* A line of /proc/locks gives the device and the inode: "1: FLOCK ADVISORY WRITE 812 fe:00:1234 0 EOF". */
bool proc_shows_flock(const char *path)
{
	AUTO_FREE char *place = NULL;
	struct statfs filesystem;
	struct stat file;

	if (stat(path, &file) < 0 || statfs(path, &filesystem) < 0)
		return false;
	/* On these filesystems, stat and /proc/locks report different devices, so match the inode alone. */
	if (filesystem.f_type == BTRFS_SUPER_MAGIC || filesystem.f_type == OVERLAYFS_SUPER_MAGIC)
		place = str_format(":%ju ", (uintmax_t)file.st_ino);
	else
		place = str_format(" %02x:%02x:%ju ", major(file.st_dev), minor(file.st_dev),
				   (uintmax_t)file.st_ino);
	/* A read of /proc/locks can skip a line if another lock is released meanwhile, so try again. */
	for (int readings = 0; readings < 3; readings++)
		if (lists_flock(place))
			return true;
	return false;
}
