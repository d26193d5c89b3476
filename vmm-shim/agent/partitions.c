/* Does a partition table's I/O, and leaves each kind of table to gpt.c or mbr.c. */
#include <fcntl.h>
#include <linux/fs.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "vmm-shim/agent/table.h"

int drive_open(const char *path, int flags, struct drive *out, struct err *err)
{
	off_t size_bytes;

	*out = (struct drive){ open(path, flags | O_CLOEXEC), sizeof(struct mbr) };
	size_bytes = out->fd < 0 ? -1 : lseek(out->fd, 0, SEEK_END);
	if (size_bytes < 0)
		return err_sys(err, "cannot open %s", path);
	ioctl(out->fd, BLKSSZGET, &out->sector_bytes);
	out->sectors = (uint64_t)size_bytes / out->sector_bytes;
	return 0;
}

void *sectors_read(const struct drive *disk, uint64_t first, uint64_t count, struct err *err)
{
	size_t len = count * disk->sector_bytes;
	void *data = mem_alloc_pages(len);

	errno = ERANGE;
	if (range_fits(first, count, disk->sectors) &&
	    pread(disk->fd, data, len, (off_t)(first * disk->sector_bytes)) == (ssize_t)len)
		return data;
	err_sys(err, "cannot read the partition table at sector %ju", (uintmax_t)first);
	free(data);
	return NULL;
}

int sectors_write(const struct drive *disk, uint64_t first, uint64_t count, const void *data, struct err *err)
{
	size_t len = count * disk->sector_bytes;

	if (pwrite(disk->fd, data, len, (off_t)(first * disk->sector_bytes)) != (ssize_t)len ||
	    fdatasync(disk->fd) < 0)
		return err_sys(err, "cannot write the partition table");
	return 0;
}

bool partition_stretch(const struct drive *disk, struct partition *partition, uint64_t end_sector)
{
	end_sector -= end_sector % (MIB / disk->sector_bytes);
	if (range_fits(partition->first_sector, partition->sectors, end_sector) &&
	    partition->sectors < end_sector - partition->first_sector) {
		partition->sectors = end_sector - partition->first_sector;
		return true;
	}
	return false;
}

int partition_table_read(const struct drive *disk, struct partition_table *out, struct err *err)
{
	AUTO_FREE struct mbr *mbr = sectors_read(disk, 0, 1, err);

	*out = (struct partition_table){ 0 };
	if (!mbr)
		return -EIO;
	for (size_t i = 0; i < MBR_SLOTS; i++)
		out->is_gpt |= mbr->entries[i].type == MBR_TYPE_GPT;
	return out->is_gpt ? gpt_read(disk, out, err) : mbr_read(disk, mbr, out, err);
}

void partition_table_free(struct partition_table *table)
{
	free(table->list.items);
}

int partition_extend(const struct drive *disk, unsigned number, struct partition *out, struct err *err)
{
	AUTO_PARTITION_TABLE struct partition_table table = { 0 };
	int rc = partition_table_read(disk, &table, err);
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
