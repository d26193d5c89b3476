/* Divides --memory among the parts of the daemon, and picks its default. */
#pragma once

#include "blkd/api/api.h"
#include "blkd/daemon/config.h"

/* What the machine offers. */
struct memory_host {
	uint64_t ram_bytes;
	uint64_t cgroup_bytes; /* the lowest limit of this process's cgroup and those above it, or UINT64_MAX
				*/
};

/* Reads /proc and /sys below root, which is "" outside tests. */
struct memory_host memory_host_read(const char *root);
/* Fails only if --memory was given and is too small, with the size that would do. */
int memory_plan_make(const struct config *config, uint64_t cache_bytes, struct memory_host host,
		     struct memory_plan *out, struct err *err);
