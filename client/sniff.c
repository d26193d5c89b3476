/* Compares the start of a file with a table of magic numbers. */
#include "client/sniff.h"

#include <string.h>

#include "client/sparse.h"

#define BZIP2_MAGIC_END 10
#define MAGIC(format, offset, bytes)                     \
	{                                                \
		format, offset, sizeof(bytes) - 1, bytes \
	}

static const struct {
	const char *format;
	size_t offset, len;
	const char *bytes;
} magics[] = {
	MAGIC("qcow2", 0, "QFI\xfb"),
	MAGIC("vmdk", 0, "KDMV"),
	MAGIC("vmdk", 0, "# Disk DescriptorFile"),
	MAGIC("vhdx", 0, "vhdxfile"),
	MAGIC("vdi", 64, "\x7f\x10\xda\xbe"),
	MAGIC("vpc", 0, "conectix"),
	MAGIC("gzip", 0, "\x1f\x8b\x08"),
	MAGIC("xz", 0, "\xfd\x37zXZ\0"),
	MAGIC("zstd", 0, "\x28\xb5\x2f\xfd"),
	MAGIC("zstd", 0, "\x50\x2a\x4d\x18"), /* a skippable frame, with which pzstd starts */
	MAGIC("bzip2", 4, "1AY&SY"),
	MAGIC("zip", 0, "PK\x03\x04"),
	MAGIC("tar", 257, "ustar"),
	MAGIC("sparse", 0, SPARSE_MAGIC),
};

const char *sniff_format(const void *start, size_t len)
{
	for (size_t i = 0; i < ARRAY_LEN(magics); i++)
		if (range_fits(magics[i].offset, magics[i].len, len) &&
		    memcmp((const char *)start + magics[i].offset, magics[i].bytes, magics[i].len) == 0)
			return magics[i].format;
	return "raw";
}

bool sniff_is_part_of_magic(const void *start, size_t len)
{
	for (size_t i = 0; i < ARRAY_LEN(magics); i++)
		if (magics[i].offset == 0 && len < magics[i].len && memcmp(start, magics[i].bytes, len) == 0)
			return true;
	return len < BZIP2_MAGIC_END && memcmp(start, "BZh", MIN(len, 3)) == 0;
}

bool sniff_is_container(const char *format)
{
	static const char *const containers[] = { "qcow2", "vmdk", "vhdx", "vdi", "vpc", "sparse" };

	for (size_t i = 0; i < ARRAY_LEN(containers); i++)
		if (strcmp(format, containers[i]) == 0)
			return true;
	return false;
}
