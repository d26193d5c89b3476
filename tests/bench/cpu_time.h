/* Where the processors' time has gone: to a process, to its main thread, or to a hypervisor. */
#pragma once

#include "tests/rig/process.h"

struct cpu_time {
	double all_us, main_us;	      /* of the process */
	uint64_t ticks, stolen_ticks; /* of the machine */
};

/* With a NULL process, only the machine's figures are filled in. */
struct cpu_time cpu_time_of(const struct process *process);
/* The share of the machine's time that a hypervisor took away between two readings. */
double cpu_time_stolen(struct cpu_time before, struct cpu_time after);
