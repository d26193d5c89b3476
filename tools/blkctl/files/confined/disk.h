/*
 * The job's disks, read through blkctl and cached. A round trip may take as long as the store does, so
 * callers first say which ranges they will want. Those are fetched along with the next range that is missing.
 */
#pragma once

#include <limits.h>

#include "base/mem.h"
#include "base/wire.h"
#include "tools/blkctl/files/protocol.h"

struct disk {
	char name[PATH_MAX];
	uint64_t size_bytes;
	VEC(struct disk_range) wanted;
	size_t wanted_next; /* those before it have been fetched */
};

/* These take the bodies of MESSAGE_DISK and MESSAGE_CHANGED. */
struct disk *disk_add(struct reader *in);
void disks_add_changed(struct reader *in);

/* The range must lie within the disk. */
void disk_read(struct disk *disk, uint64_t offset_bytes, void *out, size_t len);
/* Ranges should be wanted in the order in which they will be read. */
void disk_want(struct disk *disk, uint64_t offset_bytes, uint64_t len_bytes);
/* Whether two disks are known to be equal at this offset. Reduces *len_bytes to where the answer holds. */
bool disks_are_equal(uint64_t offset_bytes, uint64_t *len_bytes);
