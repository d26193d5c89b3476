/* Reads a disk's GPT or MBR, and extends its last partition. The bytes are not trusted. */
#pragma once

#include "base/err.h"
#include "base/mem.h"
#include "vmm-shim/agent/superblock.h"

/* What a partition's type says about it. */
enum partition_role {
	ROLE_ANY,
	ROLE_ROOT,  /* an x86-64 root, by the Discoverable Partitions Specification */
	ROLE_OTHER, /* for firmware, a boot loader, swap or /home, or holding logical partitions */
};

enum {
	GPT_NAME_UNITS = 36
};

struct partition {
	unsigned number; /* as Linux counts: 2 for /dev/vda2 */
	enum partition_role role;
	uint64_t first_sector, sectors;
	char uuid[UUID_TEXT_SIZE], label[3 * GPT_NAME_UNITS + 1];
	uint64_t table_sector; /* in an MBR: the sector that has its entry, which is 0 unless it is logical */
	unsigned slot;	       /* which entry of its table it is */
};

struct drive {
	int fd; /* O_DIRECT is allowed */
	uint32_t sector_bytes;
	uint64_t sectors;
};

struct partition_table {
	bool is_gpt;
	VEC(struct partition) list;
};

/* Opens a block device, or a file as a disk of 512-byte sectors. The caller closes out->fd. */
int drive_open(const char *path, int flags, struct drive *out, struct err *err);

/* The caller frees the table, also after a failure. */
int partition_table_read(const struct drive *disk, struct partition_table *out, struct err *err);
void partition_table_free(struct partition_table *table);

#define AUTO_PARTITION_TABLE __attribute__((cleanup(partition_table_free)))

/*
 * Extends a partition to the end of the disk, and returns its new place in *out. It changes nothing if
 * another partition lies after it. A power cut leaves a valid table.
 */
int partition_extend(const struct drive *disk, unsigned number, struct partition *out, struct err *err);
