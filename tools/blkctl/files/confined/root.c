/*
 * The root is the partition whose GPT type says so. Otherwise it is the largest ext filesystem that has /etc,
 * or else the largest filesystem of any type but FAT. So a disk with /boot on ext4 and its root on xfs gets
 * an error about xfs, and not the files of /boot.
 */
#include "tools/blkctl/files/confined/root.h"

#include <string.h>

#include "client/partitions.h"
#include "client/signature.h"
#include "tools/blkctl/files/confined/channel.h"
#include "tools/blkctl/files/confined/folder.h"
#include "tools/blkctl/files/confined/mount.h"

/* A partition, or with number 0 the whole disk. */
struct place {
	uint32_t number;
	bool is_marked_root;
	struct medium medium;
};

static int read_disk(void *disk, uint64_t offset_bytes, void *out, size_t len)
{
	disk_read(disk, offset_bytes, out, len);
	return 0;
}

static bool is_one_of(const char *content, const char *first, const char *second)
{
	return content && (strcmp(content, first) == 0 || strcmp(content, second) == 0);
}

static bool is_ext(const char *content)
{
	return content && strcmp(content, "ext") == 0;
}

static struct fs *open_partition(const struct place *partition)
{
	struct disk *disk = partition->medium.arg;
	const char *content = signature_find(&partition->medium);
	const char *advice = partition->number ? "; --partition chooses another" : "";
	char *name = partition->number ? str_format("partition %u of %s", partition->number, disk->name)
				       : disk->name;

	if (!content)
		channel_fail("%s has no filesystem that blkctl knows%s", name, advice);
	if (!is_ext(content))
		channel_fail("%s holds %s, but only ext2, ext3 and ext4 can be read%s", name, content,
			     advice);
	return mount_fs(disk, name, partition->medium.start_bytes, partition->medium.size_bytes);
}

static int by_preference(const void *first, const void *second)
{
	const struct place *a = first, *b = second;

	if (a->is_marked_root != b->is_marked_root)
		return a->is_marked_root ? -1 : 1;
	/* Of two marked roots, systemd takes the first. */
	if (a->is_marked_root || a->medium.size_bytes == b->medium.size_bytes)
		return compare_u64(a->number, b->number);
	return compare_u64(b->medium.size_bytes, a->medium.size_bytes);
}

static struct fs *open_likeliest(struct disk *disk, struct place *places, size_t count)
{
	const struct place *largest = NULL;

	qsort(places, count, sizeof(*places), by_preference);
	if (places[0].is_marked_root)
		return open_partition(places);
	for (size_t i = 0; i < count; i++)
		disk_want(disk, places[i].medium.start_bytes, MIN(places[i].medium.size_bytes, 4 * KIB));
	for (size_t i = 0; i < count; i++) {
		const char *content = signature_find(&places[i].medium);
		struct fs *fs = is_ext(content) ? open_partition(&places[i]) : NULL;
		struct found etc;

		if (fs && path_find(fs, "/etc", false, &etc) == 0)
			return fs;
		if (!largest && content && !is_one_of(content, "vfat", "swap"))
			largest = &places[i];
	}
	return open_partition(largest ? largest : places);
}

/* Returns the partitions that may hold a filesystem, for the caller to free. */
static struct place *list_places(struct disk *disk, const struct medium *whole, size_t *count)
{
	AUTO_PARTITION_TABLE struct partition_table table = { 0 };
	VEC(struct place) places = { 0 };
	struct err err;

	if (partition_table_read(whole, &table, &err) < 0)
		channel_fail("cannot read %s: %s", disk->name, err.text);
	for (size_t i = 0; i < table.list.len; i++) {
		const struct partition *each = &table.list.items[i];
		bool is_root = each->role == ROLE_ROOT_X86_64 || each->role == ROLE_ROOT_ARM64;

		if (!each->is_extended)
			vec_push(&places, (struct place){ each->number, is_root,
							  partition_medium(whole, &table, each) });
	}
	*count = places.len;
	return places.items;
}

struct fs *root_open(struct disk *disk, uint32_t number)
{
	const struct medium whole = { read_disk, disk, disk->size_bytes };
	size_t count;
	AUTO_FREE struct place *places = list_places(disk, &whole, &count);
	struct buf numbers = { 0 };

	if (!number)
		return count ? open_likeliest(disk, places, count)
			     : open_partition(&(struct place){ .medium = whole });
	for (size_t i = 0; i < count; i++) {
		if (places[i].number == number)
			return open_partition(&places[i]);
		buf_printf(&numbers, "%s%u", i ? ", " : "", places[i].number);
	}
	channel_fail("%s has no partition %u; it has %s", disk->name, number,
		     count ? (char *)numbers.data : "no partitions");
}
