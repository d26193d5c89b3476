/* Does a block device's I/O in whole sectors, and hands it to the readers in client/. */
#include "vmm-shim/agent/drive.h"

#include <fcntl.h>
#include <linux/fs.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "client/signature.h"

enum {
	FILE_SECTOR_BYTES = 512
};

int drive_open(const char *path, int flags, struct drive *out, struct err *err)
{
	off_t size_bytes;

	*out = (struct drive){ open(path, flags | O_CLOEXEC), FILE_SECTOR_BYTES };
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

static int read_range(void *arg, uint64_t offset_bytes, void *out, size_t len)
{
	const struct drive *disk = arg;
	size_t skip = offset_bytes % disk->sector_bytes;
	AUTO_FREE uint8_t *data = sectors_read(disk, offset_bytes / disk->sector_bytes,
					       div_round_up(skip + len, disk->sector_bytes), NULL);

	if (!data)
		return -EIO;
	memcpy(out, data + skip, len);
	return 0;
}

struct medium drive_medium(const struct drive *disk)
{
	return (struct medium){ read_range, (void *)disk, disk->sectors * disk->sector_bytes,
				.sector_bytes = disk->sector_bytes };
}

int drive_read_table(const struct drive *disk, struct partition_table *out, struct err *err)
{
	struct medium medium = drive_medium(disk);
	int rc = partition_table_read(&medium, out, err);

	if (rc == 0 && out->is_backup)
		return err_set(err, -EUCLEAN,
			       "its GPT partition table is damaged, though the backup is sound");
	return rc;
}

static bool partition_is_unformatted(struct medium part)
{
	AUTO_PARTITION_TABLE struct partition_table inner = { 0 };

	return !signature_find(&part) && partition_table_read(&part, &inner, NULL) == 0 && !inner.list.len;
}

static bool drive_is_unformatted(const struct drive *disk)
{
	AUTO_PARTITION_TABLE struct partition_table table = { 0 };
	struct medium whole = drive_medium(disk);

	if (drive_read_table(disk, &table, NULL) < 0 || (!table.is_gpt && signature_find(&whole)))
		return false;
	for (size_t i = 0; i < table.list.len; i++) {
		const struct partition *partition = &table.list.items[i];

		if (!partition->is_extended &&
		    !partition_is_unformatted(partition_medium(&whole, &table, partition)))
			return false;
	}
	return true;
}

bool device_is_unformatted(const char *path)
{
	struct drive disk;
	bool is_unformatted = drive_open(path, O_RDONLY, &disk, NULL) == 0 && drive_is_unformatted(&disk);

	cleanup_close(&disk.fd);
	return is_unformatted;
}
