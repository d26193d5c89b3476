/* Serves a job's reads from a disk of the daemon. */
#pragma once

#include "client/disk.h"
#include "tools/blkctl/cli.h"
#include "tools/blkctl/files/job.h"

enum {
	/*
	 * How many requests may wait for the store at once. Each needs a connection, and a thread at each
	 * end.
	 */
	RANGES_LANES = 16
};

/* A zeroed one may be closed. */
struct ranges {
	struct ref_text name;
	/*
	 * All are of one instant. The first is on blkctl's own connection; the others connect when first
	 * used.
	 */
	struct disk_reader *readers[RANGES_LANES];
	struct client *clients[RANGES_LANES];
};

/* Fills in `disk`, which is valid until ranges_close. */
int ranges_open(struct ranges *ranges, struct cli *cli, const struct ref_name *ref, struct job_disk *disk);
void ranges_close(struct ranges *ranges);
#define AUTO_RANGES __attribute__((cleanup(ranges_close)))
