/* A block device as the agent reads and writes it. */
#pragma once

#include "client/partitions.h"

struct drive {
	int fd; /* O_DIRECT is allowed */
	uint32_t sector_bytes;
	uint64_t sectors;
};

/* Opens a block device, or a file as a disk of 512-byte sectors. The caller closes out->fd. */
int drive_open(const char *path, int flags, struct drive *out, struct err *err);
struct medium drive_medium(const struct drive *disk);
/* Returns a buffer for the caller to free, or NULL with err set. */
void *sectors_read(const struct drive *disk, uint64_t first, uint64_t count, struct err *err);
/* Returns when they are durable. `data` comes from sectors_read. */
int sectors_write(const struct drive *disk, uint64_t first, uint64_t count, const void *data,
		  struct err *err);

/* Like Linux, it accepts only the primary GPT. The caller frees the table, also after a failure. */
int drive_read_table(const struct drive *disk, struct partition_table *out, struct err *err);
/* Whether the device can be read, and neither it nor any of its partitions has a known signature. */
bool device_is_unformatted(const char *path);
