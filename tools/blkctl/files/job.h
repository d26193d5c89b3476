/*
 * Runs a job on the filesystems of one or two disks. A guest wrote them, so they are parsed in a confined
 * process (the folder confined/), and nothing that this process sends back is trusted.
 */
#pragma once

#include "base/err.h"
#include "base/wire.h"
#include "tools/blkctl/files/protocol.h"

struct job_disk {
	const char *name; /* for messages */
	uint64_t size_bytes;
	/* Reads the ranges into out, one after another. They lie within the disk, in rising order. */
	int (*read)(void *arg, const struct disk_range *ranges, size_t count, uint8_t *out, struct err *err);
	void *arg;
};

struct job {
	enum job_kind kind;
	struct buf request;		      /* for the job's function */
	uint32_t partition;		      /* 0 for the one with the root filesystem */
	struct job_disk disks[JOB_DISKS_MAX]; /* the second has no name if there is only one */
	/* With two disks: the ranges outside which they are equal, in rising order. */
	const struct disk_range *changed;
	size_t changed_count;
	/*
	 * Takes what the job passed to channel_send_result. Leaving in->bad set, or bytes unread, is an
	 * error.
	 */
	int (*take_result)(void *arg, struct reader *in, struct err *err);
	void *arg;
};

int job_run(const struct job *job, struct err *err);
