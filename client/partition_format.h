/*
 * How an MBR and a GPT lie on a disk, for the code that reads or writes them. It assumes a little-endian CPU.
 */
#pragma once

#include "client/partitions.h"

enum {
	MBR_SLOTS = 4,
	MBR_TYPE_GPT = 0xee,
	MBR_SIGNATURE = 0xaa55,
};

/* Sector 0, and the sector before each logical partition. */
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

/* These two are as in chapter 5 of the UEFI specification. */
struct __attribute__((packed)) gpt_header {
	char signature[8];
	uint32_t revision, len, crc, unused;
	uint64_t own_sector, other_sector, first_usable, last_usable;
	uint8_t disk_guid[UUID_BYTES];
	uint64_t entries_sector;
	uint32_t entry_count, entry_bytes, entries_crc;
};

struct __attribute__((packed)) gpt_entry {
	uint8_t type[UUID_BYTES], guid[UUID_BYTES];
	uint64_t first_sector, last_sector, attributes;
	uint16_t name[GPT_NAME_UNITS];
};

bool mbr_is_extended(const struct mbr_entry *entry);
/* CRC-32, as in zlib. */
uint32_t gpt_checksum(const void *data, size_t len);
/* These take a whole sector, and rewrite the header's checksum. */
void gpt_seal(struct gpt_header *header);
bool gpt_header_is_sound(struct gpt_header *header, uint32_t sector_bytes);
