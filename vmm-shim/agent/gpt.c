/* GUID partition tables, as in chapter 5 of the UEFI specification. Like Linux, it reads only the primary. */
#include <string.h>

#include "vmm-shim/agent/table.h"

enum {
	/* Bounds the end of the entries, which is at 17 KiB on nearly every disk. */
	FRONT_BYTES_MAX = 8 * 1024 * 1024
};

#define ATTRIBUTE_NO_AUTO (1ULL << 63)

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

/* The disk from sector 0 to the end of the entries. The pointers are into `mbr`'s buffer. */
struct front {
	struct mbr *mbr;
	struct gpt_header *header;
	struct gpt_entry *entries;
	uint64_t sectors, entry_sectors;
};

static const struct {
	const char *type;
	enum partition_role role;
} roles[] = {
	{ "4f68bce3-e8cd-4db1-96e7-fbcaf984b709", ROLE_ROOT },
	{ "c12a7328-f81f-11d2-ba4b-00a0c93ec93b", ROLE_OTHER }, /* EFI system */
	{ "21686148-6449-6e6f-744e-656564454649", ROLE_OTHER }, /* BIOS boot */
	{ "bc13c2ff-59e6-4262-a352-b275fd6f7172", ROLE_OTHER }, /* extended boot loader */
	{ "0657fd6d-a4ab-43c4-84e5-0933c84b4f4f", ROLE_OTHER }, /* swap */
	{ "933ac7e1-2eb4-4f13-b844-0e14e2aef915", ROLE_OTHER }, /* /home */
};

/* CRC-32, as in zlib. */
static uint32_t checksum(const void *data, size_t len)
{
	uint32_t crc = UINT32_MAX;

	for (const uint8_t *byte = data; len--; byte++) {
		crc ^= *byte;
		for (int bit = 0; bit < 8; bit++)
			crc = crc >> 1 ^ (crc & 1 ? 0xedb88320 : 0);
	}
	return ~crc;
}

static void seal(struct gpt_header *header)
{
	header->crc = 0;
	header->crc = checksum(header, header->len);
}

static bool is_sound(const struct drive *disk, struct gpt_header *header)
{
	uint32_t crc = header->crc;

	if (memcmp(header->signature, "EFI PART", sizeof(header->signature)) != 0 ||
	    header->len < sizeof(*header) || header->len > disk->sector_bytes)
		return false;
	seal(header);
	return header->crc == crc && header->entry_bytes == sizeof(struct gpt_entry) &&
	       header->entries_sector > 1 && header->entries_sector < FRONT_BYTES_MAX / disk->sector_bytes &&
	       header->entry_count && header->entry_count < FRONT_BYTES_MAX / sizeof(struct gpt_entry);
}

static uint32_t crc_of_entries(const struct front *front)
{
	return checksum(front->entries, front->header->entry_count * sizeof(struct gpt_entry));
}

static void front_free(struct front *front)
{
	free(front->mbr);
}

#define AUTO_FRONT __attribute__((cleanup(front_free)))

static int front_read(const struct drive *disk, struct front *out, struct err *err)
{
	AUTO_FREE struct gpt_header *header = sectors_read(disk, 1, 1, err);
	uint8_t *bytes;

	if (!header)
		return -EIO;
	if (!is_sound(disk, header))
		return err_set(err, -EBADMSG, "the GPT's header is damaged");
	out->entry_sectors = div_round_up(header->entry_count * sizeof(struct gpt_entry), disk->sector_bytes);
	out->sectors = header->entries_sector + out->entry_sectors;
	bytes = sectors_read(disk, 0, out->sectors, err);
	if (!bytes)
		return -EIO;
	out->mbr = (struct mbr *)bytes;
	out->header = memcpy(bytes + disk->sector_bytes, header, disk->sector_bytes);
	out->entries = (struct gpt_entry *)(bytes + header->entries_sector * disk->sector_bytes);
	if (crc_of_entries(out) != header->entries_crc)
		return err_set(err, -EBADMSG, "the GPT's entries are damaged");
	return 0;
}

/* A GUID's first three fields are little-endian. */
static void guid_format(char out[UUID_TEXT_SIZE], const uint8_t guid[UUID_BYTES])
{
	uint8_t bytes[UUID_BYTES] = {
		guid[3], guid[2], guid[1], guid[0], guid[5], guid[4], guid[7], guid[6]
	};

	memcpy(bytes + 8, guid + 8, 8);
	uuid_format(out, bytes);
}

/* Converts UCS-2 to UTF-8. `out` is zeroed. */
static void decode_name(char *out, const struct gpt_entry *entry)
{
	for (size_t i = 0; i < GPT_NAME_UNITS && entry->name[i]; i++) {
		unsigned unit = entry->name[i], more = unit < 0x80 ? 0 : unit < 0x800 ? 1 : 2;

		*out++ = (char)((uint8_t[]){ 0, 0xc0, 0xe0 }[more] | unit >> 6 * more);
		while (more--)
			*out++ = (char)(0x80 | (unit >> 6 * more & 0x3f));
	}
}

static enum partition_role role_of(const struct gpt_entry *entry)
{
	enum partition_role role = ROLE_ANY;
	char type[UUID_TEXT_SIZE];

	guid_format(type, entry->type);
	for (size_t i = 0; i < ARRAY_LEN(roles); i++)
		role = strcmp(type, roles[i].type) == 0 ? roles[i].role : role;
	return role == ROLE_ROOT && entry->attributes & ATTRIBUTE_NO_AUTO ? ROLE_OTHER : role;
}

int gpt_read(const struct drive *disk, struct partition_table *out, struct err *err)
{
	AUTO_FRONT struct front front = { 0 };
	int rc = front_read(disk, &front, err);

	for (unsigned i = 0; rc == 0 && i < front.header->entry_count; i++) {
		const struct gpt_entry *entry = &front.entries[i];
		struct partition partition = { i + 1, .first_sector = entry->first_sector, .slot = i };

		if (mem_is_zero(entry->type, sizeof(entry->type)))
			continue;
		partition.role = role_of(entry);
		partition.sectors = entry->last_sector - entry->first_sector + 1;
		guid_format(partition.uuid, entry->guid);
		decode_name(partition.label, entry);
		vec_push(&out->list, partition);
	}
	return rc;
}

static int write_backup(const struct drive *disk, const struct front *front, struct err *err)
{
	size_t entries_bytes = front->entry_sectors * disk->sector_bytes;
	AUTO_FREE uint8_t *bytes = mem_alloc_pages(entries_bytes + disk->sector_bytes);
	struct gpt_header *header = memcpy(bytes + entries_bytes, front->header, disk->sector_bytes);

	memcpy(bytes, front->entries, entries_bytes);
	header->own_sector = front->header->other_sector;
	header->other_sector = 1;
	header->entries_sector = header->last_usable + 1;
	seal(header);
	return sectors_write(disk, header->entries_sector, front->entry_sectors + 1, bytes, err);
}

/*
 * The backup goes to the disk's new end first, where nothing is in use. One write then changes the primary.
 * With 512-byte sectors, its header and first 24 entries share a block of 4 KiB, which blkd never tears.
 */
int gpt_extend(const struct drive *disk, struct partition *partition, struct err *err)
{
	AUTO_FRONT struct front front = { 0 };
	int rc = front_read(disk, &front, err);
	uint64_t backup_sector = disk->sectors - 1 - front.entry_sectors;

	if (rc < 0 || partition->slot >= front.header->entry_count ||
	    !partition_stretch(disk, partition, backup_sector))
		return rc;
	front.entries[partition->slot].last_sector = partition->first_sector + partition->sectors - 1;
	front.header->other_sector = disk->sectors - 1;
	front.header->last_usable = backup_sector - 1;
	front.header->entries_crc = crc_of_entries(&front);
	seal(front.header);
	/* In a hybrid MBR, the protective entry must not come to overlap the others. */
	if (front.mbr->entries[0].type == MBR_TYPE_GPT && !front.mbr->entries[1].sectors)
		front.mbr->entries[0].sectors = (uint32_t)MIN(disk->sectors - 1, UINT32_MAX);
	rc = write_backup(disk, &front, err);
	return rc < 0 ? rc : sectors_write(disk, 0, front.sectors, front.mbr, err);
}
