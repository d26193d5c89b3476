/* What partitions.c shares with gpt.c and mbr.c, which each know one kind of partition table. */
#pragma once

#include "vmm-shim/agent/partitions.h"

enum {
	MBR_SLOTS = 4,
	MBR_TYPE_GPT = 0xee
};

/* Sector 0, and the sector before each logical partition. Like all of blkvm, it assumes a little-endian CPU.
 */
struct __attribute__((packed)) mbr {
	uint8_t code[440];
	uint32_t disk_id;
	uint16_t unused;
	struct __attribute__((packed)) mbr_entry {
		uint8_t flags, first_chs[3], type, last_chs[3];
		uint32_t first_sector, sectors;
	} entries[MBR_SLOTS];
	uint16_t signature;
};

/* Returns a buffer for the caller to free, or NULL with err set. */
void *sectors_read(const struct drive *disk, uint64_t first, uint64_t count, struct err *err);
/* Returns when they are durable. `data` comes from sectors_read. */
int sectors_write(const struct drive *disk, uint64_t first, uint64_t count, const void *data,
		  struct err *err);
/* Sets the partition's size so that it ends at a whole MiB, not past end_sector. Returns whether it grew. */
bool partition_stretch(const struct drive *disk, struct partition *partition, uint64_t end_sector);

int gpt_read(const struct drive *disk, struct partition_table *out, struct err *err);
int gpt_extend(const struct drive *disk, struct partition *partition, struct err *err);
int mbr_read(const struct drive *disk, const struct mbr *mbr, struct partition_table *out, struct err *err);
int mbr_extend(const struct drive *disk, struct partition *partition, struct err *err);
