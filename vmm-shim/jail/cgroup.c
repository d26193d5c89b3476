/* Makes and configures the cgroup through the files of cgroupfs. */
#include "vmm-shim/jail/cgroup.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "base/file.h"
#include "base/mem.h"

enum {
	/* The kernel's default period for cpu.max. */
	CPU_PERIOD_US = 100000,
	REMOVE_TRIES = 500,
	REMOVE_PAUSE_US = 10000,
};

static int put(const char *folder, const char *name, const char *text, struct err *err)
{
	AUTO_FREE char *path = str_format("%s/%s", folder, name);
	AUTO_CLOSE int fd = open(path, O_WRONLY | O_CLOEXEC);

	if (fd < 0 || write(fd, text, strlen(text)) < 0)
		return err_sys(err, "cannot write \"%s\" to %s", text, path);
	return 0;
}

static int set_limit(const struct cgroup *cgroup, const char *parent, const char *controller,
		     const char *value, struct err *err)
{
	AUTO_FREE char *name = str_format("%s.max", controller);
	AUTO_FREE char *enable = str_format("+%s", controller);
	int rc = put(parent, "cgroup.subtree_control", enable, err);

	if (rc < 0)
		return err_prefix(
			err, "--cgroup must be a cgroup with the %s controller and no process of its own",
			controller);
	return put(cgroup->path, name, value, err);
}

int cgroup_make(struct cgroup *cgroup, const struct cgroup_limits *limits, struct err *err)
{
	AUTO_FREE char *cpu = str_format(
		"%llu %d", (unsigned long long)limits->cpu_percent * CPU_PERIOD_US / 100, CPU_PERIOD_US);
	AUTO_FREE char *memory = str_format("%llu", (unsigned long long)limits->memory_bytes);
	struct statfs mounted;
	int rc = 0;

	if (!limits->cpu_percent && !limits->memory_bytes)
		return 0;
	if (statfs(limits->parent, &mounted) < 0 || mounted.f_type != CGROUP2_SUPER_MAGIC)
		return err_set(err, -ENOTSUP,
			       "limits need cgroup v2, and %s is not that; name one with --cgroup",
			       limits->parent);
	/* The pid alone is not unique among containers that share the parent cgroup. */
	cgroup->path = str_format("%s/blkvm-%d-XXXXXX", limits->parent, getpid());
	if (!mkdtemp(cgroup->path) || chmod(cgroup->path, 0755) < 0)
		rc = err_sys(err, "cannot make a cgroup in %s", limits->parent);
	if (rc == 0 && limits->cpu_percent)
		rc = set_limit(cgroup, limits->parent, "cpu", cpu, err);
	if (rc == 0 && limits->memory_bytes)
		rc = set_limit(cgroup, limits->parent, "memory", memory, err);
	/* Otherwise the kernel might kill only a device process. */
	if (rc == 0 && limits->memory_bytes)
		rc = put(cgroup->path, "memory.oom.group", "1", err);
	if (rc < 0)
		cgroup_remove(cgroup);
	return rc;
}

int cgroup_join(const struct cgroup *cgroup, struct err *err)
{
	return cgroup->path ? put(cgroup->path, "cgroup.procs", "0", err) : 0;
}

bool cgroup_ran_out_of_memory(const struct cgroup *cgroup)
{
	AUTO_FREE char *path = cgroup->path ? str_format("%s/memory.events", cgroup->path) : NULL;
	AUTO_BUF struct buf events = { 0 };

	return path && file_read(path, 4 * KIB, &events, NULL) == 0 &&
	       !strstr((char *)events.data, "oom_kill 0");
}

void cgroup_remove(struct cgroup *cgroup)
{
	/* A VM's kernel threads outlive it briefly, so retry for up to 5 seconds. */
	for (int i = 0; cgroup->path && i < REMOVE_TRIES && rmdir(cgroup->path) < 0 && errno == EBUSY; i++)
		usleep(REMOVE_PAUSE_US);
	free(cgroup->path);
	cgroup->path = NULL;
}
