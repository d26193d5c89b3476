/* Freezes and thaws the guest's disk-backed filesystems, and leaves them clean at power-off. */
#include <fcntl.h>
#include <linux/fs.h>
#include <mntent.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/reboot.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/mem.h"
#include "vmm-shim/agent/agent.h"

typedef int visit_fn(const char *path, struct err *err);

static FILE *open_table(void)
{
	return setmntent("/proc/self/mounts", "re");
}

/*
 * Visits every disk-backed mount, even after a failure, and closes the table. Freezing needs latest_first,
 * because a later mount may be backed by a file on an earlier one.
 */
static int each_mount(FILE *table, visit_fn *visit, bool latest_first, struct err *err)
{
	VEC(char *) paths = { 0 };
	const struct mntent *entry;
	int rc = 0;

	if (!table)
		return err_sys(err, "cannot list the filesystems");
	while ((entry = getmntent(table))) {
		if (str_starts(entry->mnt_fsname, "/dev/"))
			vec_push(&paths, str_dup(entry->mnt_dir));
	}
	endmntent(table);
	for (size_t i = 0; i < paths.len; i++) {
		AUTO_FREE char *path = paths.items[latest_first ? paths.len - 1 - i : i];
		int step = visit(path, err);

		rc = step < 0 ? step : rc;
	}
	free(paths.items);
	return rc;
}

/* A filesystem that is mounted twice is visited twice, so `already_errno` counts as success. */
static int control(const char *path, unsigned long request, int already_errno, struct err *err)
{
	AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC | O_NOATIME | O_NONBLOCK);

	if (fd >= 0 && (ioctl(fd, request, 0) == 0 || errno == already_errno || errno == EOPNOTSUPP))
		return 0;
	return err_sys(err, "cannot %s %s", request == FIFREEZE ? "freeze" : "thaw", path);
}

static int freeze_one(const char *path, struct err *err)
{
	return control(path, FIFREEZE, EBUSY, err);
}

static int thaw_one(const char *path, struct err *err)
{
	return control(path, FITHAW, EINVAL, err);
}

int agent_thaw(struct err *err)
{
	return each_mount(open_table(), thaw_one, false, err);
}

int agent_freeze(struct err *err)
{
	int rc = each_mount(open_table(), freeze_one, true, err);

	if (rc < 0)
		agent_thaw(NULL);
	return rc;
}

/* Remounts read-only. That fails while a file is open for writing, but a freeze also empties the journal. */
static int close_one(const char *path, struct err *err)
{
	return syscall(SYS_mount, NULL, path, NULL, MS_REMOUNT | MS_RDONLY, NULL) == 0
		       ? 0
		       : freeze_one(path, err);
}

void agent_power_off(void)
{
	FILE *table = open_table(); /* while /proc is still there */

	agent_take_back_folders();
	sync();
	each_mount(table, close_one, true, NULL);
	reboot(RB_POWER_OFF);
	_exit(EXIT_FAILURE);
}
