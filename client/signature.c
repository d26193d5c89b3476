/* The table of signatures. Archives and compressed files are not in it: on a disk, they are plain data. */
#include "client/signature.h"

#include <string.h>

#include "client/sniff.h"

#define UNREADABLE "unreadable data"

/* The short magic number of ext comes after those that share its page, as it could match by chance. */
static const struct {
	const char *name;
	char magic[12];
	uint32_t offset_bytes;
} signatures[] = {
	{ "xfs", "XFSB", 0 },
	{ "LUKS", "LUKS\xba\xbe", 0 },
	{ "squashfs", "hsqs", 0 },
	{ "RAID", "\xfc\x4e\x2b\xa9", 0 },
	{ "ntfs", "NTFS    ", 3 },
	{ "exfat", "EXFAT   ", 3 },
	{ "vfat", "FAT1", 54 },
	{ "vfat", "FAT32   ", 82 },
	{ "LVM", "LABELONE", 512 },
	{ "erofs", "\xe2\xe1\xf5\xe0", 1024 },
	{ "f2fs", "\x10\x20\xf5\xf2", 1024 },
	{ "swap", "SWAPSPACE2", 4086 },
	{ "ext", "\x53\xef", 1080 },
	{ "RAID", "\xfc\x4e\x2b\xa9", 4096 },
	{ "iso9660", "CD001", 32769 },
	{ "udf", "BEA01", 32769 },
	{ "btrfs", "_BHRfS_M", 65600 },
	{ "zfs", "\x11\x7a\x0c\xb1\x7a\xda\x10\x02", 131032 },
	/* These come last, as a filesystem that replaced a GPT may have left its header. */
	{ "GPT", "EFI PART", 512 },
	{ "GPT", "EFI PART", 4096 },
};

static const char *find_container(const struct medium *medium)
{
	uint8_t start[SNIFF_BYTES];
	size_t len = MIN(sizeof(start), medium->size_bytes);
	const char *format;

	if (len && medium_read(medium, 0, start, len) < 0)
		return UNREADABLE;
	format = len ? sniff_format(start, len) : "raw";
	return sniff_is_container(format) ? format : NULL;
}

const char *signature_find(const struct medium *medium)
{
	const char *name = find_container(medium);

	for (size_t i = 0; !name && i < ARRAY_LEN(signatures); i++) {
		char found[sizeof(signatures[i].magic)];
		size_t len = strlen(signatures[i].magic);
		int rc = medium_read(medium, signatures[i].offset_bytes, found, len);

		if (rc < 0 && rc != -ERANGE)
			return UNREADABLE;
		if (rc == 0 && memcmp(found, signatures[i].magic, len) == 0)
			name = signatures[i].name;
	}
	return name;
}
