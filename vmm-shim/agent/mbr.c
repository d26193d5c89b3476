/* MBR partition tables: four primary entries, one of which may hold a chain of logical partitions. */
#include <stdio.h>
#include <string.h>

#include "vmm-shim/agent/table.h"

enum {
	MBR_SIGNATURE = 0xaa55,
	MBR_TYPE_SWAP = 0x82,
	MBR_TYPE_BOOT_LOADER = 0xea,
	MBR_TYPE_EFI = 0xef,
	CHAIN_MAX = 256, /* Linux allows no more partitions, and a damaged chain may loop */
};

static bool is_extended(const struct mbr_entry *entry)
{
	return entry->sectors && (entry->type == 0x05 || entry->type == 0x0f || entry->type == 0x85);
}

static void add(struct partition_table *table, uint32_t disk_id, const struct mbr_entry *entry,
		struct partition place)
{
	bool is_other = is_extended(entry) || entry->type == MBR_TYPE_SWAP ||
			entry->type == MBR_TYPE_BOOT_LOADER || entry->type == MBR_TYPE_EFI;

	place.role = is_other ? ROLE_OTHER : ROLE_ANY;
	place.first_sector = place.table_sector + entry->first_sector;
	place.sectors = entry->sectors;
	snprintf(place.uuid, sizeof(place.uuid), "%08x-%02x", disk_id, place.number);
	vec_push(&table->list, place);
}

/* Each link has a logical partition, counted from the link, and the next link, counted from the first. */
static int read_chain(const struct drive *disk, uint32_t disk_id, uint64_t first_link,
		      struct partition_table *table, struct err *err)
{
	uint64_t sector = first_link;
	unsigned number = MBR_SLOTS + 1;

	for (unsigned links = 0; links < CHAIN_MAX; links++) {
		AUTO_FREE struct mbr *link = sectors_read(disk, sector, 1, err);

		if (!link)
			return -EIO;
		if (link->signature != MBR_SIGNATURE)
			return 0;
		if (link->entries[0].sectors && !is_extended(&link->entries[0]))
			add(table, disk_id, &link->entries[0],
			    (struct partition){ number++, .table_sector = sector });
		if (!is_extended(&link->entries[1]))
			return 0;
		sector = first_link + link->entries[1].first_sector;
	}
	return err_set(err, -EBADMSG, "the chain of logical partitions does not end");
}

int mbr_read(const struct drive *disk, const struct mbr *mbr, struct partition_table *out, struct err *err)
{
	if (mbr->signature != MBR_SIGNATURE)
		return err_set(err, -EBADMSG, "there is neither a GPT nor an MBR");
	for (unsigned i = 0; i < MBR_SLOTS; i++) {
		if (mbr->entries[i].sectors)
			add(out, mbr->disk_id, &mbr->entries[i], (struct partition){ i + 1, .slot = i });
	}
	for (unsigned i = 0; i < MBR_SLOTS; i++) {
		if (is_extended(&mbr->entries[i]))
			return read_chain(disk, mbr->disk_id, mbr->entries[i].first_sector, out, err);
	}
	return 0;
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

		if (slot == MBR_SLOTS ? is_extended(entry) : slot == i) {
			entry->sectors = (uint32_t)(end_sector - table_sector - entry->first_sector);
			/* This cylinder, head and sector tell readers to use the linear address. */
			memcpy(entry->last_chs, (uint8_t[]){ 0xfe, 0xff, 0xff }, sizeof(entry->last_chs));
		}
	}
	return sectors_write(disk, table_sector, 1, mbr, err);
}

int mbr_extend(const struct drive *disk, struct partition *partition, struct err *err)
{
	uint64_t end_sector;
	int rc;

	if (!partition_stretch(disk, partition, MIN(disk->sectors, UINT32_MAX)))
		return 0;
	end_sector = partition->first_sector + partition->sectors;
	rc = partition->table_sector ? set_end(disk, 0, MBR_SLOTS, end_sector, err) : 0;
	return rc < 0 ? rc : set_end(disk, partition->table_sector, partition->slot, end_sector, err);
}
