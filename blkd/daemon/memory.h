/* Divides --memory among the parts of the daemon, and picks its default. */
#pragma once

#include "blkd/api/api.h"
#include "blkd/daemon/config.h"

/* The memory that the daemon could get. */
struct memory_host {
	uint64_t ram_bytes;
	/* The lowest limit of this process's cgroup and those above it; UINT64_MAX if there is none. */
	uint64_t cgroup_bytes;
};

/* Reads /proc and /sys below root, which is "" outside tests. */
struct memory_host memory_host_read(const char *root);
/*
 * Fails only if --memory was given and is too small; the message names a size that is enough. Logs a warning
 * if the plan needs more than the host has.
 */
int memory_plan_make(const struct config *config, uint64_t cache_bytes, struct memory_host host,
		     struct memory_plan *out, struct err *err);
