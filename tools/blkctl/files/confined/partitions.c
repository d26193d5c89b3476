/* A partition that runs past the end of the disk is cut short there, as Linux does. */
#include "tools/blkctl/files/confined/partitions.h"

#include <string.h>

#include "base/mem.h"
#include "base/wire.h"

enum {
	SECTOR_BYTES = 512,
	LARGE_SECTOR_BYTES = 4096,
	MBR_ENTRIES_OFFSET = 446,
	MBR_ENTRY_COUNT = 4,
	MBR_TYPE_GPT = 0xee,
	GPT_HEADER_BYTES_MIN = 92,
	GPT_HEADER_CRC_OFFSET = 16,
	GPT_ENTRY_BYTES_MIN = 128,
	GPT_ENTRIES_BYTES_MAX = 1024 * 1024,
	GUID_BYTES = 16,
};

struct mbr_entry {
	uint8_t type;
	uint64_t first, count; /* in sectors */
};

/* The types that the Discoverable Partitions Specification gives to roots for x86-64 and arm64, as stored. */
static const char root_types[][GUID_BYTES + 1] = {
	"\xe3\xbc\x68\x4f\xcd\xe8\xb1\x4d\x96\xe7\xfb\xca\xf9\x84\xb7\x09",
	"\x45\xb0\x21\xb9\xf0\x1d\xc3\x41\xaf\x44\x4c\x6f\x28\x0d\x3f\xae",
};

static bool read_if_within(const struct partition_source *source, uint64_t offset_bytes, void *out,
			   size_t len)
{
	if (!range_fits(offset_bytes, len, source->size_bytes))
		return false;
	source->read(source->arg, offset_bytes, out, len);
	return true;
}

const char *partition_content(const struct partition_source *source, const struct partition *partition)
{
	/* The short magic number of ext comes after those that share its page, as it could match by chance.
	 */
	static const struct {
		const char *name, *magic;
		uint32_t offset_bytes;
	} kinds[] = {
		{ "xfs", "XFSB", 0 },
		{ "LUKS", "LUKS\xba\xbe", 0 },
		{ "squashfs", "hsqs", 0 },
		{ "ntfs", "NTFS    ", 3 },
		{ "exfat", "EXFAT   ", 3 },
		{ "vfat", "FAT1", 54 },
		{ "vfat", "FAT32   ", 82 },
		{ "LVM", "LABELONE", 512 },
		{ "erofs", "\xe2\xe1\xf5\xe0", 1024 },
		{ "f2fs", "\x10\x20\xf5\xf2", 1024 },
		{ "swap", "SWAPSPACE2", 4086 },
		{ "ext", "\x53\xef", 1080 },
		{ "iso9660", "CD001", 32769 },
		{ "btrfs", "_BHRfS_M", 65600 },
	};
	char found[16];

	for (size_t i = 0; i < ARRAY_LEN(kinds); i++) {
		size_t len = strlen(kinds[i].magic);

		if (range_fits(kinds[i].offset_bytes, len, partition->len_bytes) &&
		    read_if_within(source, partition->offset_bytes + kinds[i].offset_bytes, found, len) &&
		    memcmp(found, kinds[i].magic, len) == 0)
			return kinds[i].name;
	}
	return NULL;
}

/* Takes the partition's place in units of sector_bytes. */
static void add(const struct partition_source *source, struct partitions *out, struct partition partition,
		uint64_t first, uint64_t count, uint64_t sector_bytes)
{
	uint64_t disk_sectors = source->size_bytes / sector_bytes;

	first = MIN(first, disk_sectors);
	partition.offset_bytes = first * sector_bytes;
	partition.len_bytes = MIN(count, disk_sectors - first) * sector_bytes;
	if (out->count < PARTITIONS_MAX)
		out->each[out->count++] = partition;
}

/* The CRC-32 that GPT uses. Tables are small, so it goes bit by bit. */
static uint32_t gpt_crc(const uint8_t *data, size_t len)
{
	uint32_t crc = UINT32_MAX;

	for (size_t i = 0; i < len; i++) {
		crc ^= data[i];
		for (int bit = 0; bit < 8; bit++)
			crc = crc >> 1 ^ (crc & 1 ? 0xedb88320 : 0);
	}
	return ~crc;
}

static void add_gpt_entry(const struct partition_source *source, struct partitions *out, uint32_t number,
			  struct reader in, uint64_t sector_bytes)
{
	const uint8_t *type = read_span(&in, 2 * GUID_BYTES);
	struct partition partition = { .number = number };
	uint64_t first = read_u64(&in), last = read_u64(&in);

	for (size_t i = 0; i < ARRAY_LEN(root_types); i++)
		partition.is_marked_root |= memcmp(type, root_types[i], GUID_BYTES) == 0;
	if (!mem_is_zero(type, GUID_BYTES) && first <= last)
		add(source, out, partition, first, last - first + 1, sector_bytes);
}

/* Returns whether the header in this sector, and its entries, are sound. */
static bool read_gpt_at(const struct partition_source *source, uint64_t sector, uint64_t sector_bytes,
			struct partitions *out)
{
	uint8_t header[SECTOR_BYTES];
	struct reader in = reader_of(header + 12, sizeof(header) - 12);
	uint32_t header_len, crc, count, entry_len;
	AUTO_FREE uint8_t *entries = NULL;
	uint64_t entries_sector, len;

	if (!read_if_within(source, sector * sector_bytes, header, sizeof(header)) ||
	    memcmp(header, "EFI PART", 8) != 0)
		return false;
	header_len = read_u32(&in);
	crc = read_u32(&in);
	memset(header + GPT_HEADER_CRC_OFFSET, 0, sizeof(crc));
	if (header_len < GPT_HEADER_BYTES_MIN || header_len > sizeof(header) ||
	    gpt_crc(header, header_len) != crc)
		return false;
	read_span(&in, 52); /* the places of the headers, the usable sectors, and the disk's GUID */
	entries_sector = read_u64(&in);
	count = read_u32(&in);
	entry_len = read_u32(&in);
	len = (uint64_t)count * entry_len;
	if (entry_len < GPT_ENTRY_BYTES_MIN || len > GPT_ENTRIES_BYTES_MAX ||
	    entries_sector > source->size_bytes / sector_bytes)
		return false;
	entries = mem_alloc(len);
	if (!read_if_within(source, entries_sector * sector_bytes, entries, len) ||
	    gpt_crc(entries, len) != read_u32(&in))
		return false;
	for (uint32_t i = 0; i < count; i++)
		add_gpt_entry(source, out, i + 1, reader_of(entries + i * entry_len, entry_len),
			      sector_bytes);
	return true;
}

static int read_gpt(const struct partition_source *source, struct partitions *out, struct err *err)
{
	static const uint64_t sizes[] = { SECTOR_BYTES, LARGE_SECTOR_BYTES };

	for (size_t i = 0; i < ARRAY_LEN(sizes); i++)
		if (read_gpt_at(source, 1, sizes[i], out) ||
		    read_gpt_at(source, source->size_bytes / sizes[i] - 1, sizes[i], out))
			return 0;
	return err_set(err, -EUCLEAN, "its GPT partition table is damaged, and so is the backup");
}

/* Returns whether the sector holds a table. */
static bool read_mbr_at(const struct partition_source *source, uint64_t sector,
			struct mbr_entry entries[MBR_ENTRY_COUNT])
{
	uint8_t bytes[SECTOR_BYTES];
	struct reader in = reader_of(bytes + MBR_ENTRIES_OFFSET, sizeof(bytes) - MBR_ENTRIES_OFFSET);

	if (!read_if_within(source, sector * SECTOR_BYTES, bytes, sizeof(bytes)))
		return false;
	for (size_t i = 0; i < MBR_ENTRY_COUNT; i++) {
		/* Boot code in the place of a table seldom has a valid flag for "active". */
		if ((read_u32(&in) & 0x7f) != 0)
			return false;
		entries[i].type = (uint8_t)read_u32(&in);
		entries[i].first = read_u32(&in);
		entries[i].count = read_u32(&in);
	}
	return read_u16(&in) == 0xaa55;
}

static bool is_extended(const struct mbr_entry *entry)
{
	return entry->count && (entry->type == 0x05 || entry->type == 0x0f || entry->type == 0x85);
}

/* Each table of the chain has one logical partition, and a link to the next table. */
static int read_logical(const struct partition_source *source, uint64_t first, struct partitions *out,
			struct err *err)
{
	struct partition partition = { .number = MBR_ENTRY_COUNT };
	struct mbr_entry entries[MBR_ENTRY_COUNT];
	uint64_t sector = first;

	for (size_t i = 0; i < PARTITIONS_MAX; i++) {
		if (!read_mbr_at(source, sector, entries))
			return 0;
		if (entries[0].count) {
			partition.number++;
			add(source, out, partition, sector + entries[0].first, entries[0].count,
			    SECTOR_BYTES);
		}
		if (!is_extended(&entries[1]))
			return 0;
		sector = first + entries[1].first;
	}
	return err_set(err, -ELOOP, "its partition table is damaged: the logical partitions form a loop");
}

int partitions_read(const struct partition_source *source, struct partitions *out, struct err *err)
{
	struct mbr_entry entries[MBR_ENTRY_COUNT];
	const struct mbr_entry *extended = NULL;

	out->count = 0;
	if (!read_mbr_at(source, 0, entries))
		return 0;
	for (size_t i = 0; i < MBR_ENTRY_COUNT; i++)
		if (entries[i].type == MBR_TYPE_GPT)
			return read_gpt(source, out, err);
	for (uint32_t i = 0; i < MBR_ENTRY_COUNT; i++) {
		if (is_extended(&entries[i]))
			extended = &entries[i];
		else if (entries[i].count)
			add(source, out, (struct partition){ .number = i + 1 }, entries[i].first,
			    entries[i].count, SECTOR_BYTES);
	}
	return extended ? read_logical(source, extended->first, out, err) : 0;
}
