/* The volumes that a restore forks from a sandbox snapshot, managed through the daemon's API. Calls block. */
#pragma once

#include "vmm-shim/snapshot/inherited.h"
#include "vmm-shim/snapshot/resume.h"
#include "vmm-shim/snapshot/writer.h"

#define PART_MEMORY "memory"
/* How long the daemon keeps our ephemeral volumes after blkvm has been killed. */
#define EPHEMERAL_EXPIRY "60s"

struct forks {
	char ref[REF_SIZE];	/* the snapshot, as NAME@NUMBER; empty if the machine was booted */
	char id[ID_TEXT_SIZE];	/* and its id */
	char memory[NAME_SIZE]; /* empty if the snapshot has only disks */
	char disks[VM_DISKS_MAX][NAME_SIZE];
	unsigned disk_count;
	uint64_t number, keep; /* of the snapshot; `keep` is 0 unless it is of a series */
	struct inherited inherited;
	bool are_temporary; /* whether the disks are removed at exit; the memory volume always is */
};

/* Forks every part of the snapshot `ref`. The caller has set are_temporary. */
int forks_make(struct forks *forks, const struct volume_set *volumes, const char *ref, struct err *err);
/* Keeps the guest's flushes from sending the disks to the store, where they would outlive a dead node. */
int forks_keep_local(const struct forks *forks, const struct volume_set *volumes, struct err *err);
/* Failures are logged. */
void forks_remove_disks(const struct forks *forks, const struct volume_set *volumes);

/* Hot sets are only hints, so the next two ignore errors. */

/* Fills resume->hot with the pages that earlier restores of the snapshot waited for. */
void forks_load_hot_set(const struct forks *forks, const struct volume_set *volumes, struct resume *resume);
/*
 * Adds what this machine needed to the snapshot's hot sets. `faults` comes from the monitor, and is not
 * trusted.
 */
void forks_save_hot_sets(const struct forks *forks, const struct volume_set *volumes, uint64_t memory_bytes,
			 const struct fault_log *faults);
