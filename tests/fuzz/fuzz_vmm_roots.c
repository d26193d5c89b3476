/*
 * Fuzzes what blkvm's agent reads from a disk: partition tables, superblocks and an image's config. The same
 * bytes also serve as the labels that a restore reads.
 */
#include <fcntl.h>
#include <libdeflate.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/check.h"
#include "client/partition_format.h"
#include "vmm-shim/agent/agent.h"
#include "vmm-shim/agent/extend.h"
#include "vmm-shim/agent/superblock.h"
#include "vmm-shim/snapshot/inherited.h"

static void put(int fd, const void *data, size_t len, off_t offset)
{
	ASSERT(pwrite(fd, data, len, offset) == (ssize_t)len);
}

/* No fuzzer finds the checksums, so this makes a sound GPT of four entries from the input. */
static void put_gpt(int fd, const uint8_t *data, size_t size)
{
	uint32_t header[23] = { [3] = sizeof(header), [18] = 2, [20] = 4, [21] = 128 };
	uint8_t entries[4 * 128] = { 0 };

	memcpy(entries, data, MIN(size, sizeof(entries)));
	memcpy(header, "EFI PART", 8);
	header[22] = libdeflate_crc32(0, entries, sizeof(entries));
	header[4] = libdeflate_crc32(0, header, sizeof(header));
	put(fd, &(struct mbr){ .entries[0].type = MBR_TYPE_GPT, .signature = MBR_SIGNATURE },
	    sizeof(struct mbr), 0);
	put(fd, header, sizeof(header), 512);
	put(fd, entries, sizeof(entries), 1024);
}

/* Puts the input where one of the parsers looks, behind the magic that the parser wants. */
static void fill(int fd, uint8_t kind, const uint8_t *data, size_t size)
{
	AUTO_BUF struct buf locator = { 0 };

	put(fd, data, size, 0);
	if (kind == 0) {
		put_gpt(fd, data, size);
	} else if (kind == 1) {
		put(fd, data, size, offsetof(struct mbr, entries));
		put(fd, "\x55\xaa", 2, offsetof(struct mbr, signature));
	} else if (kind == 2) {
		put(fd, data, size, 1024);
		put(fd, "\x53\xef", 2, 1080);
	} else if (kind == 3) {
		put(fd, data, size, 64 * KIB);
		put(fd, "_BHRfS_M", 8, 64 * KIB + 64);
	} else if (kind == 4) {
		image_locator_encode(&locator, 4092, (uint32_t)size + 4);
		put(fd, locator.data, locator.len, IMAGE_LOCATOR_OFFSET);
		put(fd, "BKI1", 4, 4092);
		put(fd, data, size, 4096);
	}
}

/* A partition that is extended keeps its start, never shrinks, and stays within the disk. */
static void read_and_extend(const char *path)
{
	AUTO_PARTITION_TABLE struct partition_table table = { 0 };
	struct partition grown;
	struct drive disk;

	ASSERT(drive_open(path, O_RDWR, &disk, NULL) == 0);
	if (drive_read_table(&disk, &table, NULL) == 0 && table.list.len) {
		const struct partition *last = vec_last(&table.list);

		if (partition_extend(&disk, last->number, &grown, NULL) == 0 &&
		    grown.sectors != last->sectors)
			ASSERT(grown.first_sector == last->first_sector && grown.sectors > last->sectors &&
			       range_fits(grown.first_sector, grown.sectors, disk.sectors));
	}
	close(disk.fd);
}

static void read_as_labels(const uint8_t *data, size_t size)
{
	json_t *labels = inherited_to_labels(&(struct inherited){ 1, 1, 1 }, false), *value;
	struct inherited settings;
	const char *key;

	json_object_foreach(labels, key, value)
		json_string_setn_nocheck(value, (const char *)data, size);
	settings = inherited_from_labels(labels);
	ASSERT(settings.every_ns <= INT64_MAX && settings.memory_limit_bytes == settings.every_ns);
	json_decref(labels);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	AUTO_CLOSE int fd = memfd_create("disk", 0);
	AUTO_FREE char *path = str_format("/proc/self/fd/%d", fd);

	if (size == 0)
		return 0;
	ASSERT(ftruncate(fd, 4 * MIB) == 0);
	fill(fd, data[0] % 6, data + 1, size - 1);
	ASSERT(strlen(superblock_read(path).label) < LABEL_TEXT_SIZE);
	device_is_unformatted(path);
	agent_load_config(path);
	read_and_extend(path);
	read_as_labels(data, size);
	return 0;
}
