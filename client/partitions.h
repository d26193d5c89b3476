/* Reads a disk's GPT or MBR. The bytes are not trusted. */
#pragma once

#include "base/mem.h"
#include "client/medium.h"

enum {
	UUID_BYTES = 16,
	UUID_TEXT_SIZE = 37,
	GPT_NAME_UNITS = 36,
};

/*
 * What a partition's type says about it. Roots are marked as the Discoverable Partitions Specification says.
 */
enum partition_role {
	ROLE_ANY,
	ROLE_ROOT_X86_64,
	ROLE_OTHER, /* for firmware, a boot loader, swap or /home, or holding logical partitions */
	ROLE_ROOT_ARM64,
};

struct partition {
	unsigned number; /* as Linux counts: 2 for /dev/vda2 */
	enum partition_role role;
	uint64_t first_sector, sectors; /* as the table says, which may be past the end of the disk */
	char uuid[UUID_TEXT_SIZE], label[3 * GPT_NAME_UNITS + 1];
	uint64_t table_sector; /* in an MBR: the sector that has its entry, which is 0 unless it is logical */
	unsigned slot;	       /* which entry of its table it is */
	bool is_extended;      /* it holds logical partitions */
};

struct partition_table {
	bool is_gpt;	/* set even if the GPT is damaged */
	bool is_backup; /* the primary GPT is damaged */
	uint32_t sector_bytes;
	VEC(struct partition) list; /* empty if the disk has no table */
};

/* The caller frees the table, also after a failure. */
int partition_table_read(const struct medium *disk, struct partition_table *out, struct err *err);
void partition_table_free(struct partition_table *table);

#define AUTO_PARTITION_TABLE __attribute__((cleanup(partition_table_free)))

/* A partition that runs past the end of the disk is cut short there, as Linux does. */
struct medium partition_medium(const struct medium *disk, const struct partition_table *table,
			       const struct partition *partition);
void uuid_format(char out[UUID_TEXT_SIZE], const uint8_t bytes[UUID_BYTES]);
