/* Rewrites the entry of the partition that grows, and whatever else in its table depends on it. */
#include "vmm-shim/agent/extend.h"

#include <string.h>

#include "client/partition_format.h"

enum {
	/* Bounds the start of the entries, which is at 1 KiB on nearly every disk. */
	FRONT_BYTES_MAX = 8 * 1024 * 1024
};

/* The disk from sector 0 to the end of the entries. The pointers are into `mbr`'s buffer. */
struct front {
	struct mbr *mbr;
	struct gpt_header *header;
	struct gpt_entry *entries;
	uint64_t sectors, entry_sectors;
};

/* Sets the partition's size so that it ends at a whole MiB, not past end_sector. Returns whether it grew. */
static bool partition_stretch(const struct drive *disk, struct partition *partition, uint64_t end_sector)
{
	end_sector -= end_sector % (MIB / disk->sector_bytes);
	if (range_fits(partition->first_sector, partition->sectors, end_sector) &&
	    partition->sectors < end_sector - partition->first_sector) {
		partition->sectors = end_sector - partition->first_sector;
		return true;
	}
	return false;
}

static uint32_t crc_of_entries(const struct front *front)
{
	return gpt_checksum(front->entries, front->header->entry_count * sizeof(struct gpt_entry));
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
	if (!gpt_header_is_sound(header, disk->sector_bytes) ||
	    header->entry_bytes != sizeof(struct gpt_entry) ||
	    header->entries_sector >= FRONT_BYTES_MAX / disk->sector_bytes)
		return err_set(err, -EBADMSG, "the GPT's header is damaged or unusual");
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

static int write_backup(const struct drive *disk, const struct front *front, struct err *err)
{
	size_t entries_bytes = front->entry_sectors * disk->sector_bytes;
	AUTO_FREE uint8_t *bytes = mem_alloc_pages(entries_bytes + disk->sector_bytes);
	struct gpt_header *header = memcpy(bytes + entries_bytes, front->header, disk->sector_bytes);

	memcpy(bytes, front->entries, entries_bytes);
	header->own_sector = front->header->other_sector;
	header->other_sector = 1;
	header->entries_sector = header->last_usable + 1;
	gpt_seal(header);
	return sectors_write(disk, header->entries_sector, front->entry_sectors + 1, bytes, err);
}

/*
 * The backup goes to the disk's new end first, where nothing is in use. One write then changes the primary.
 * With 512-byte sectors, its header and first 24 entries share a block of 4 KiB, which blkd never tears.
 */
static int gpt_extend(const struct drive *disk, struct partition *partition, struct err *err)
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
	gpt_seal(front.header);
	/* In a hybrid MBR, the protective entry must not come to overlap the others. */
	if (front.mbr->entries[0].type == MBR_TYPE_GPT && !front.mbr->entries[1].sectors)
		front.mbr->entries[0].sectors = (uint32_t)MIN(disk->sectors - 1, UINT32_MAX);
	rc = write_backup(disk, &front, err);
	return rc < 0 ? rc : sectors_write(disk, 0, front.sectors, front.mbr, err);
}

/* Moves the end of the entry in that slot, or with MBR_SLOTS the end of the extended partition. */
static int set_end(const struct drive *disk, uint64_t table_sector, unsigned slot, uint64_t end_sector,
		   struct err *err)
{
	AUTO_FREE struct mbr *mbr = sectors_read(disk, table_sector, 1, err);

	if (!mbr)
		return -EIO;
	for (unsigned i = 0; i < MBR_SLOTS; i++) {
		struct mbr_entry *entry = &mbr->entries[i];

		if (slot == MBR_SLOTS ? mbr_is_extended(entry) : slot == i) {
			entry->sectors = (uint32_t)(end_sector - table_sector - entry->first_sector);
			/* This cylinder, head and sector tell readers to use the linear address. */
			memcpy(entry->last_chs, (uint8_t[]){ 0xfe, 0xff, 0xff }, sizeof(entry->last_chs));
		}
	}
	return sectors_write(disk, table_sector, 1, mbr, err);
}

static int mbr_extend(const struct drive *disk, struct partition *partition, struct err *err)
{
	uint64_t end_sector;
	int rc;

	if (!partition_stretch(disk, partition, MIN(disk->sectors, UINT32_MAX)))
		return 0;
	end_sector = partition->first_sector + partition->sectors;
	rc = partition->table_sector ? set_end(disk, 0, MBR_SLOTS, end_sector, err) : 0;
	return rc < 0 ? rc : set_end(disk, partition->table_sector, partition->slot, end_sector, err);
}

int partition_extend(const struct drive *disk, unsigned number, struct partition *out, struct err *err)
{
	AUTO_PARTITION_TABLE struct partition_table table = { 0 };
	int rc = drive_read_table(disk, &table, err);
	uint64_t last_start = 0;

	if (rc < 0)
		return rc;
	*out = (struct partition){ 0 };
	for (size_t i = 0; i < table.list.len; i++) {
		last_start = MAX(last_start, table.list.items[i].first_sector);
		if (table.list.items[i].number == number)
			*out = table.list.items[i];
	}
	if (!out->number)
		return err_set(err, -ENOENT, "the partition table has no partition %u", number);
	if (out->first_sector < last_start)
		return 0;
	return table.is_gpt ? gpt_extend(disk, out, err) : mbr_extend(disk, out, err);
}
