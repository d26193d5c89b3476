/* The volumes that a restore forks from a sandbox snapshot, through the daemon's API. Calls block. */
#pragma once

#include "vmm-shim/snapshot/resume.h"
#include "vmm-shim/volumes.h"

#define PART_MEMORY "memory"
/* How long an ephemeral volume of ours outlives a blkvm that was killed. */
#define EPHEMERAL_EXPIRY "60s"

struct forks {
	char ref[REF_SIZE];	/* NAME@NUMBER; empty if this is no restore */
	char memory[NAME_SIZE]; /* empty if the snapshot has only disks */
	char disks[VM_DISKS_MAX][NAME_SIZE];
	unsigned disk_count;
	bool are_temporary; /* the disks too; the memory always is */
};

/* The caller has set are_temporary. */
int forks_make(struct forks *forks, const struct volume_set *volumes, const char *ref, struct err *err);
/* Logs what it cannot remove. */
void forks_remove_disks(const struct forks *forks, const struct volume_set *volumes);

/* Hot sets are only hints, so these two cannot fail. */

/* Asks which pages earlier restores needed first. */
void forks_load_hot_set(const struct forks *forks, const struct volume_set *volumes, struct resume *resume);
/* Tells the snapshot what this one needed. The log is the monitor's, and not trusted. */
void forks_save_hot_sets(const struct forks *forks, const struct volume_set *volumes, uint64_t memory_bytes,
			 const struct fault_log *faults);
