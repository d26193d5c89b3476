/* Serves a job's reads from a disk of the daemon. */
#pragma once

#include "client/disk.h"
#include "tools/blkctl/cli.h"
#include "tools/blkctl/files/job.h"

/* A zeroed one may be closed. */
struct ranges {
	struct ref_text name;
	struct disk_reader *reader;
};

/* Fills in `disk`, which is valid until ranges_close. */
int ranges_open(struct ranges *ranges, struct cli *cli, const struct ref_name *ref, struct job_disk *disk);
void ranges_close(struct ranges *ranges);
#define AUTO_RANGES __attribute__((cleanup(ranges_close)))
