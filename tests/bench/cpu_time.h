/* Where the processors' time has gone: to a server, to its main thread, to the load, or to a hypervisor. */
#pragma once

#include "tests/rig/process.h"

struct cpu_time {
	double all_us, main_us;	      /* of the process */
	double children_us;	      /* of the caller's children that have ended */
	uint64_t ticks, stolen_ticks; /* of the machine */
};

/* With a NULL process, its two figures are 0. */
struct cpu_time cpu_time_of(const struct process *process);
/* The share of the machine's time that a hypervisor took away between two readings. */
double cpu_time_stolen(struct cpu_time before, struct cpu_time after);
