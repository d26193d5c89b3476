/* The step for the limits of this process and of the kernel. */
#include <inttypes.h>
#include <sys/resource.h>

#include "base/proc.h"
#include "base/units.h"
#include "blkd/check/steps.h"
#include "blkd/daemon/memory.h"

enum {
	/* The daemon's own files, RocksDB's, and a connection for each of 128 requests to the store. */
	FILES_MIN = 256,
	/* What a guest with one disk of four queues needs under systemd; docs/operations.md has the sum. */
	FILES_PER_GUEST = 16,
	/* Enough for 240 such guests. A lower limit gets a warning. */
	FILES_AMPLE = 4096,
	/* Linux's default. Buffers take up to 5,000 mappings, and each fiber and guest a few. */
	MAPPINGS_AMPLE = 65530,
};

#define RAISE_FILES "raise the hard limit with `ulimit -Hn` or the unit's LimitNOFILE="

static rlim_t limit_of(unsigned resource)
{
	struct rlimit limit = { 0 };

	getrlimit(resource, &limit);
	return limit.rlim_cur;
}

static void check_open_files(void)
{
	uint64_t files = limit_of(RLIMIT_NOFILE);
	uint64_t guests = (files - MIN(files, FILES_MIN)) / FILES_PER_GUEST;

	if (files < FILES_MIN)
		report(FINDING_FAILURE, "limits.open_files",
		       "only %" PRIu64 " files may be open, and a busy daemon needs %d; " RAISE_FILES, files,
		       FILES_MIN);
	else
		report(files < FILES_AMPLE ? FINDING_WARNING : FINDING_OK, "limits.open_files",
		       "%" PRIu64 " files may be open, enough for about %" PRIu64 " guests%s", files, guests,
		       files < FILES_AMPLE ? "; " RAISE_FILES : "");
}

static void check_mappings(void)
{
	int64_t mappings = proc_sysctl("vm/max_map_count");

	if (mappings < 0)
		report(FINDING_WARNING, "limits.mappings",
		       "not tested, as /proc/sys/vm/max_map_count cannot be read; see that it is %d or more",
		       MAPPINGS_AMPLE);
	else if (mappings < MAPPINGS_AMPLE)
		report(FINDING_WARNING, "limits.mappings",
		       "vm.max_map_count is only %" PRId64
		       ", and a daemon that needs more mappings dies; set that sysctl to %d or more",
		       mappings, MAPPINGS_AMPLE);
	else
		report(FINDING_OK, "limits.mappings", "vm.max_map_count is %" PRId64, mappings);
}

/* The daemon locks no memory itself, but some kernels count an io_uring's rings as locked. */
static void check_locked_memory(const struct check_state *state)
{
	rlim_t bytes = limit_of(RLIMIT_MEMLOCK);

	if (state->uring_lacks_memory && bytes != RLIM_INFINITY)
		report(FINDING_WARNING, "limits.locked_memory",
		       "io_uring got no memory, and this user may lock only %s; raise `ulimit -l` or the "
		       "unit's LimitMEMLOCK=",
		       size_text(bytes).text);
	else
		report(FINDING_OK, "limits.locked_memory", "%s",
		       state->has_uring
			       ? "the limit allows io_uring's rings, and the daemon locks nothing else"
			       : "without io_uring, the daemon locks no memory");
}

static void check_memory(const struct check_state *state)
{
	struct memory_host host = memory_host_read("");
	struct memory_plan plan;
	struct err err;

	if (!state->cache_bytes)
		report_untested("limits.memory", "cache.room");
	else if (memory_plan_make(state->config, state->cache_bytes + state->device_bytes, host, &plan,
				  &err) < 0)
		report_err(FINDING_FAILURE, "limits.memory", &err, "raise --memory");
	else if (!report_logged("limits.memory", "lower --memory"))
		report(FINDING_OK, "limits.memory", "the daemon takes up to %s of the %s that %s",
		       size_text(plan.total_bytes).text,
		       size_text(MIN(host.ram_bytes, host.cgroup_bytes)).text,
		       host.cgroup_bytes < host.ram_bytes ? "its cgroup allows" : "this machine has");
}

void check_limits(struct check_state *state)
{
	check_open_files();
	check_mappings();
	check_locked_memory(state);
	check_memory(state);
}
