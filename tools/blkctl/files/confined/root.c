/*
 * The root is the partition whose GPT type says so. Otherwise it is the largest ext filesystem that has /etc,
 * or else the largest filesystem of any type but FAT. So a disk with /boot on ext4 and its root on xfs gets
 * an error about xfs, and not the files of /boot.
 */
#include "tools/blkctl/files/confined/root.h"

#include <string.h>

#include "tools/blkctl/files/confined/channel.h"
#include "tools/blkctl/files/confined/folder.h"
#include "tools/blkctl/files/confined/mount.h"
#include "tools/blkctl/files/confined/partitions.h"

static void read_disk(void *disk, uint64_t offset_bytes, void *out, size_t len)
{
	disk_read(disk, offset_bytes, out, len);
}

static bool is_one_of(const char *content, const char *first, const char *second)
{
	return content && (strcmp(content, first) == 0 || strcmp(content, second) == 0);
}

static bool is_ext(const char *content)
{
	return content && strcmp(content, "ext") == 0;
}

static struct fs *open_partition(const struct partition_source *source, const struct partition *partition)
{
	struct disk *disk = source->arg;
	const char *content = partition_content(source, partition);
	const char *advice = partition->number ? "; --partition chooses another" : "";
	char *name = partition->number ? str_format("partition %u of %s", partition->number, disk->name)
				       : disk->name;

	if (!content)
		channel_fail("%s has no filesystem that blkctl knows%s", name, advice);
	if (!is_ext(content))
		channel_fail("%s holds %s, but only ext2, ext3 and ext4 can be read%s", name, content,
			     advice);
	return mount_fs(disk, name, partition->offset_bytes, partition->len_bytes);
}

static int by_preference(const void *first, const void *second)
{
	const struct partition *a = first, *b = second;

	if (a->is_marked_root != b->is_marked_root)
		return a->is_marked_root ? -1 : 1;
	/* Of two marked roots, systemd takes the first. */
	if (a->is_marked_root || a->len_bytes == b->len_bytes)
		return compare_u64(a->number, b->number);
	return compare_u64(b->len_bytes, a->len_bytes);
}

static struct fs *open_likeliest(const struct partition_source *source, struct partitions *table)
{
	const struct partition *largest = NULL;

	qsort(table->each, table->count, sizeof(*table->each), by_preference);
	if (table->each[0].is_marked_root)
		return open_partition(source, table->each);
	for (size_t i = 0; i < table->count; i++)
		disk_want(source->arg, table->each[i].offset_bytes, MIN(table->each[i].len_bytes, 4 * KIB));
	for (size_t i = 0; i < table->count; i++) {
		const char *content = partition_content(source, &table->each[i]);
		struct fs *fs = is_ext(content) ? open_partition(source, &table->each[i]) : NULL;
		struct found etc;

		if (fs && path_find(fs, "/etc", false, &etc) == 0)
			return fs;
		if (!largest && content && !is_one_of(content, "vfat", "swap"))
			largest = &table->each[i];
	}
	return open_partition(source, largest ? largest : table->each);
}

struct fs *root_open(struct disk *disk, uint32_t number)
{
	const struct partition_source source = { disk->size_bytes, read_disk, disk };
	struct partitions table;
	struct buf numbers = { 0 };
	struct err err;

	if (partitions_read(&source, &table, &err) < 0)
		channel_fail("cannot read %s: %s", disk->name, err.text);
	if (!number && !table.count)
		return open_partition(&source, &(struct partition){ .len_bytes = disk->size_bytes });
	if (!number)
		return open_likeliest(&source, &table);
	for (size_t i = 0; i < table.count; i++) {
		if (table.each[i].number == number)
			return open_partition(&source, &table.each[i]);
		buf_printf(&numbers, "%s%u", i ? ", " : "", table.each[i].number);
	}
	channel_fail("%s has no partition %u; it has %s", disk->name, number,
		     table.count ? (char *)numbers.data : "no partitions");
}
