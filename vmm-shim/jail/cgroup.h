/* Limits the CPU time and memory of a monitor, its guest and its devices, with a cgroup v2. Calls block. */
#pragma once

#include "base/err.h"

enum {
	CGROUP_CPUS_MAX = 4096
};

struct cgroup_limits {
	const char *parent;
	uint64_t cpu_percent;  /* percent of one CPU; 0 for no limit */
	uint64_t memory_bytes; /* 0 for no limit */
};

struct cgroup {
	char *path; /* NULL if there are no limits, and then the calls below do nothing */
};

int cgroup_make(struct cgroup *cgroup, const struct cgroup_limits *limits, struct err *err);
int cgroup_join(const struct cgroup *cgroup, struct err *err);
bool cgroup_ran_out_of_memory(const struct cgroup *cgroup);
/* The cgroup's processes must have ended. */
void cgroup_remove(struct cgroup *cgroup);
