/* Reads the figures from /proc. Any failure fails the test. */
#include "tests/scale/usage.h"

#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "tests/rig/rig.h"
#include "tests/rig/temp.h"

static uint64_t field(const char *status, const char *name)
{
	const char *line = strstr(status, name);

	if (!line)
		rig_fail("no %s in:\n%s", name, status);
	return strtoull(line + strlen(name), NULL, 10);
}

struct usage usage_of(const struct process *process)
{
	const char *status = temp_read(rig_format("/proc/%d/status", process->pid), NULL);
	struct timespec used;
	clockid_t clock;

	if (clock_getcpuclockid(process->pid, &clock) != 0 || clock_gettime(clock, &used) < 0)
		rig_fail("%s has ended:\n%s", process->name, process_log(process));
	return (struct usage){
		.resident_bytes = field(status, "VmRSS:") * KIB,
		.peak_resident_bytes = field(status, "VmHWM:") * KIB,
		.heap_bytes = field(status, "RssAnon:") * KIB,
		.shared_bytes = field(status, "RssShmem:") * KIB,
		.page_table_bytes = field(status, "VmPTE:") * KIB,
		.own_bytes =
			(field(status, "RssAnon:") + field(status, "RssShmem:") + field(status, "VmPTE:")) *
			KIB,
		.threads = field(status, "Threads:"),
		.cpu_ms = (double)used.tv_sec * 1e3 + (double)used.tv_nsec / NS_PER_MS,
	};
}
