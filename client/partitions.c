/* Reads an MBR with its chain of logical partitions, or else the GPT that the MBR protects. */
#include "client/partitions.h"

#include <stdio.h>
#include <string.h>

#include "base/wire.h"
#include "client/partition_format.h"

enum {
	SECTOR_BYTES = 512,
	LARGE_SECTOR_BYTES = 4096,
	PARTITIONS_MAX = 256, /* as in Linux */
	MBR_FLAG_ACTIVE = 0x80,
	MBR_TYPE_SWAP = 0x82,
	MBR_TYPE_BOOT_LOADER = 0xea,
	MBR_TYPE_EFI = 0xef,
	GPT_ENTRIES_BYTES_MAX = 1024 * 1024,
};

#define ATTRIBUTE_NO_AUTO (1ULL << 63)

static const struct {
	const char *type;
	enum partition_role role;
} roles[] = {
	{ "4f68bce3-e8cd-4db1-96e7-fbcaf984b709", ROLE_ROOT_X86_64 },
	{ "b921b045-1df0-41c3-af44-4c6f280d3fae", ROLE_ROOT_ARM64 },
	{ "c12a7328-f81f-11d2-ba4b-00a0c93ec93b", ROLE_OTHER }, /* EFI system */
	{ "21686148-6449-6e6f-744e-656564454649", ROLE_OTHER }, /* BIOS boot */
	{ "bc13c2ff-59e6-4262-a352-b275fd6f7172", ROLE_OTHER }, /* extended boot loader */
	{ "0657fd6d-a4ab-43c4-84e5-0933c84b4f4f", ROLE_OTHER }, /* swap */
	{ "933ac7e1-2eb4-4f13-b844-0e14e2aef915", ROLE_OTHER }, /* /home */
};

uint32_t gpt_checksum(const void *data, size_t len)
{
	uint32_t crc = UINT32_MAX;

	for (const uint8_t *byte = data; len--; byte++) {
		crc ^= *byte;
		for (int bit = 0; bit < 8; bit++)
			crc = crc >> 1 ^ (crc & 1 ? 0xedb88320 : 0);
	}
	return ~crc;
}

void gpt_seal(struct gpt_header *header)
{
	header->crc = 0;
	header->crc = gpt_checksum(header, header->len);
}

bool gpt_header_is_sound(struct gpt_header *header, uint32_t sector_bytes)
{
	uint32_t crc = header->crc;

	if (memcmp(header->signature, "EFI PART", sizeof(header->signature)) != 0 ||
	    header->len < sizeof(*header) || header->len > sector_bytes)
		return false;
	gpt_seal(header);
	return header->crc == crc && header->entry_bytes >= sizeof(struct gpt_entry) &&
	       header->entries_sector > 1 && header->entry_count &&
	       header->entry_count <= GPT_ENTRIES_BYTES_MAX / header->entry_bytes;
}

void uuid_format(char out[UUID_TEXT_SIZE], const uint8_t bytes[UUID_BYTES])
{
	char hex[2 * UUID_BYTES + 1];

	hex_encode(hex, bytes, UUID_BYTES);
	snprintf(out, UUID_TEXT_SIZE, "%.8s-%.4s-%.4s-%.4s-%.12s", hex, hex + 8, hex + 12, hex + 16,
		 hex + 20);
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
	return role != ROLE_ANY && entry->attributes & ATTRIBUTE_NO_AUTO ? ROLE_OTHER : role;
}

static void add_gpt_entry(struct partition_table *table, unsigned slot, const struct gpt_entry *entry)
{
	struct partition partition = { slot + 1, .first_sector = entry->first_sector, .slot = slot };

	if (mem_is_zero(entry->type, sizeof(entry->type)) || entry->first_sector > entry->last_sector)
		return;
	partition.role = role_of(entry);
	partition.sectors = entry->last_sector - entry->first_sector + 1;
	guid_format(partition.uuid, entry->guid);
	decode_name(partition.label, entry);
	vec_push(&table->list, partition);
}

/* Returns whether the header and its entries are sound. */
static bool read_gpt_copy(const struct medium *disk, uint32_t sector_bytes, bool is_backup,
			  struct partition_table *out)
{
	uint64_t sectors = disk->size_bytes / sector_bytes;
	AUTO_FREE struct gpt_header *header = mem_alloc(sector_bytes);
	AUTO_FREE uint8_t *entries = NULL;
	size_t len;

	if (medium_read(disk, (is_backup ? sectors - 1 : 1) * sector_bytes, header, sector_bytes) < 0 ||
	    !gpt_header_is_sound(header, sector_bytes) || header->entries_sector > sectors)
		return false;
	len = (size_t)header->entry_count * header->entry_bytes;
	entries = mem_alloc(len);
	if (medium_read(disk, header->entries_sector * sector_bytes, entries, len) < 0 ||
	    gpt_checksum(entries, len) != header->entries_crc)
		return false;
	out->sector_bytes = sector_bytes;
	out->is_backup = is_backup;
	for (unsigned i = 0; i < header->entry_count && out->list.len < PARTITIONS_MAX; i++)
		add_gpt_entry(out, i, (struct gpt_entry *)(entries + (size_t)i * header->entry_bytes));
	return true;
}

static int read_gpt(const struct medium *disk, struct partition_table *out, struct err *err)
{
	const uint32_t sizes[] = { out->sector_bytes, LARGE_SECTOR_BYTES };

	for (size_t i = 0; i < (disk->sector_bytes ? 1 : ARRAY_LEN(sizes)); i++)
		if (read_gpt_copy(disk, sizes[i], false, out) || read_gpt_copy(disk, sizes[i], true, out))
			return 0;
	return err_set(err, -EUCLEAN, "its GPT partition table is damaged, and so is the backup");
}

bool mbr_is_extended(const struct mbr_entry *entry)
{
	return entry->sectors && (entry->type == 0x05 || entry->type == 0x0f || entry->type == 0x85);
}

static void add_mbr_entry(struct partition_table *table, uint32_t disk_id, const struct mbr_entry *entry,
			  struct partition place)
{
	bool is_other = entry->type == MBR_TYPE_SWAP || entry->type == MBR_TYPE_BOOT_LOADER ||
			entry->type == MBR_TYPE_EFI;

	place.is_extended = mbr_is_extended(entry);
	place.role = is_other || place.is_extended ? ROLE_OTHER : ROLE_ANY;
	place.first_sector = place.table_sector + entry->first_sector;
	place.sectors = entry->sectors;
	snprintf(place.uuid, sizeof(place.uuid), "%08x-%02x", disk_id, place.number);
	vec_push(&table->list, place);
}

/* Returns 1 if the sector has an MBR's signature, and 0 if it has none or lies past the end. */
static int read_mbr_at(const struct medium *disk, uint64_t offset_bytes, struct mbr *out, struct err *err)
{
	int rc = medium_read(disk, offset_bytes, out, sizeof(*out));

	if (rc < 0 && rc != -ERANGE)
		return err_set(err, rc, "cannot read its partition table: %s", strerror(-rc));
	return rc == 0 && out->signature == MBR_SIGNATURE;
}

/* Each link has a logical partition, counted from the link, and the next link, counted from the first. */
static int read_chain(const struct medium *disk, uint32_t disk_id, uint64_t first_link,
		      struct partition_table *table, struct err *err)
{
	uint64_t sector = first_link;
	unsigned number = MBR_SLOTS + 1;

	for (unsigned links = 0; links < PARTITIONS_MAX; links++) {
		struct mbr link;
		int rc = read_mbr_at(disk, sector * table->sector_bytes, &link, err);

		if (rc <= 0)
			return rc;
		if (link.entries[0].sectors && !mbr_is_extended(&link.entries[0]))
			add_mbr_entry(table, disk_id, &link.entries[0],
				      (struct partition){ number++, .table_sector = sector });
		if (!mbr_is_extended(&link.entries[1]))
			return 0;
		sector = first_link + link.entries[1].first_sector;
	}
	return err_set(err, -ELOOP, "its partition table is damaged: the logical partitions form a loop");
}

/* An entry that starts at sector 0 is no partition: mformat puts one in a filesystem's own boot sector. */
static int read_mbr(const struct medium *disk, const struct mbr *mbr, struct partition_table *out,
		    struct err *err)
{
	uint64_t first_link = 0;

	for (unsigned i = 0; i < MBR_SLOTS; i++) {
		const struct mbr_entry *entry = &mbr->entries[i];

		if (entry->first_sector && entry->sectors)
			add_mbr_entry(out, mbr->disk_id, entry, (struct partition){ i + 1, .slot = i });
		if (!first_link && mbr_is_extended(entry))
			first_link = entry->first_sector;
	}
	return first_link ? read_chain(disk, mbr->disk_id, first_link, out, err) : 0;
}

int partition_table_read(const struct medium *disk, struct partition_table *out, struct err *err)
{
	struct mbr mbr;
	int rc = read_mbr_at(disk, 0, &mbr, err);

	*out = (struct partition_table){ .sector_bytes = disk->sector_bytes ?: SECTOR_BYTES };
	if (rc <= 0)
		return rc;
	/* Boot code in the place of a table seldom has valid flags. */
	for (size_t i = 0; i < MBR_SLOTS; i++)
		if (mbr.entries[i].flags & ~MBR_FLAG_ACTIVE)
			return 0;
	for (size_t i = 0; i < MBR_SLOTS; i++)
		out->is_gpt |= mbr.entries[i].type == MBR_TYPE_GPT;
	return out->is_gpt ? read_gpt(disk, out, err) : read_mbr(disk, &mbr, out, err);
}

void partition_table_free(struct partition_table *table)
{
	free(table->list.items);
}

struct medium partition_medium(const struct medium *disk, const struct partition_table *table,
			       const struct partition *partition)
{
	uint64_t sectors = disk->size_bytes / table->sector_bytes,
		 first = MIN(partition->first_sector, sectors);
	struct medium part = *disk;

	part.start_bytes += first * table->sector_bytes;
	part.size_bytes = MIN(partition->sectors, sectors - first) * table->sector_bytes;
	return part;
}
