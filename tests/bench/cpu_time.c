/* Reads the kernel's accounts of CPU time. */
#include "tests/bench/cpu_time.h"

#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <time.h>

#include "tests/rig/rig.h"
#include "tests/rig/temp.h"

struct cpu_time cpu_time_of(const struct process *process)
{
	char *field = temp_read("/proc/stat", NULL) + strlen("cpu");
	struct cpu_time time = { 0 };
	struct timespec used;
	struct rusage children;
	clockid_t clock;

	for (int i = 0; i < 8; i++) { /* the eighth is steal */
		time.stolen_ticks = strtoull(field, &field, 10);
		time.ticks += time.stolen_ticks;
	}
	getrusage(RUSAGE_CHILDREN, &children);
	time.children_us = (double)(children.ru_utime.tv_sec + children.ru_stime.tv_sec) * 1e6 +
			   (double)(children.ru_utime.tv_usec + children.ru_stime.tv_usec);
	if (!process)
		return time;
	if (clock_getcpuclockid(process->pid, &clock) != 0 || clock_gettime(clock, &used) < 0)
		rig_fail("%s has ended:\n%s", process->name, process_log(process));
	time.all_us = (double)used.tv_sec * 1e6 + (double)used.tv_nsec / 1e3;
	/* The first field is the main thread's time on a processor, in nanoseconds. */
	time.main_us = strtod(temp_read(rig_format("/proc/%d/schedstat", process->pid), NULL), NULL) / 1e3;
	return time;
}

double cpu_time_stolen(struct cpu_time before, struct cpu_time after)
{
	return (double)(after.stolen_ticks - before.stolen_ticks) /
	       (double)MAX(after.ticks - before.ticks, 1);
}
