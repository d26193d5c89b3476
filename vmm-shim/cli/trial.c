/*
 * Finds out whether this host can restore a snapshot, while an earlier copy of the sandbox may still run. It
 * takes the restore's own steps on a copy of the launch, and undoes them. That copy may be on this host, so a
 * port or a tap that is in use is no failure.
 */
#include <unistd.h>

#include "base/mem.h"
#include "vmm-shim/cli/launch.h"
#include "vmm-shim/devices/nic.h"
#include "vmm-shim/vm/processors.h"

enum {
	TAP_TRIES_PER_S = 10
};

/* Fails with -EBUSY if nothing is wrong but that one of them is in use. */
static int try_taps(const struct vm_spec *spec, struct err *err)
{
	int rc = 0;

	for (unsigned i = 0; i < spec->nic_count && (rc == 0 || rc == -EBUSY); i++) {
		AUTO_CLOSE int fd = spec->nics[i].tap[0] ? tap_open(spec->nics[i].tap, err) : -1;

		if (spec->nics[i].tap[0] && fd < 0)
			rc = fd;
	}
	return rc;
}

void launch_await_taps(const struct launch *launch)
{
	struct err ignored;

	for (int tries = 0; tries < EARLIER_COPY_WAIT_S * TAP_TRIES_PER_S &&
			    try_taps(&launch->monitor.spec, &ignored) == -EBUSY;
	     tries++)
		usleep(1000000 / TAP_TRIES_PER_S);
}

static int try_network(struct vm_spec *spec, struct err *err)
{
	struct published *published = &spec->user_net.published;
	int rc = try_taps(spec, err);

	if (rc < 0 && rc != -EBUSY)
		return rc;
	for (unsigned i = 0; i < published->count; i++) {
		AUTO_CLOSE int fd = published_reserve(&published->each[i], 0, err);

		if (fd < 0 && fd != -EADDRINUSE)
			return fd;
	}
	return 0;
}

static int try_limits(struct launch *trial, struct err *err)
{
	struct monitor *monitor = &trial->monitor;
	const struct inherited *saved = &monitor->snapshots.forks.inherited;
	int rc;

	if (trial->resume.saved && !trial->has_cpu_limit)
		monitor->limits.cpu_percent = saved->cpu_percent;
	if (trial->resume.saved && !trial->has_memory_limit)
		monitor->limits.memory_bytes = saved->memory_limit_bytes;
	rc = cgroup_make(&monitor->cgroup, &monitor->limits, err);
	cgroup_remove(&monitor->cgroup);
	return rc;
}

static int try_forks(struct launch *trial, struct err *err)
{
	struct monitor *monitor = &trial->monitor;
	const struct forks *forks = &monitor->snapshots.forks;
	int rc = forks->memory[0] ? launch_read_saved_machine(trial, err) : launch_choose_kernel(trial, err);

	for (unsigned i = 0; rc == 0 && i < forks->disk_count; i++)
		rc = volume_attach(&monitor->volumes, forks->disks[i], false, monitor->spec.disks[i].socket,
				   err);
	if (rc == 0)
		rc = try_network(&monitor->spec, err);
	if (rc == 0)
		rc = try_limits(trial, err);
	return rc < 0 ? rc
		      : processors_try(&monitor->spec, trial->resume.saved ? trial->resume.saved->cpus : NULL,
				       err);
}

int launch_try_restore(const struct launch *launch, const char *ref, struct err *err)
{
	AUTO_FREE struct launch *trial = NEW(struct launch);
	const struct volume_set *volumes = &launch->monitor.volumes;
	struct forks *forks = &trial->monitor.snapshots.forks;
	int rc;

	*trial = *launch;
	forks->are_temporary = true;
	rc = forks_make(forks, volumes, ref, err);
	/* The series is changing under us, which says nothing about this host. */
	if (rc < 0)
		return rc == -EBUSY || rc == -ESTALE || rc == -ENOENT ? 0 : rc;
	rc = try_forks(trial, err);
	saved_free(trial->resume.saved);
	if (forks->memory[0])
		volume_remove(volumes, forks->memory);
	forks_remove_disks(forks, volumes);
	return rc;
}
