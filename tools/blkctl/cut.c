/* Reads just enough of each format to tell where its last byte should be. qemu-img checks the rest. */
#include "tools/blkctl/cut.h"

#include <inttypes.h>
#include <libdeflate.h>
#include <string.h>
#include <zstd.h>

#include "base/mem.h"
#include "base/wire.h"
#include "client/partitions.h"
#include "client/sniff.h"

#define SECTOR UINT64_C(512)
/* qemu's limit for a qcow2's L1 table and for a vmdk's grain directory. */
#define TABLE_BYTES_MAX (32 * MIB)
#define QCOW2_OFFSET_MASK UINT64_C(0x00fffffffffffe00)
#define QCOW2_COMPRESSED (UINT64_C(1) << 62)
#define QCOW2_READS_ZERO UINT64_C(1)

/* Offsets of fields, and the values that matter. */
enum {
	TAR_NAME_BYTES = 100,
	TAR_NUMBERS_END = 156,

	EXT4_BLOCKS_LOW = 1024 + 4,
	EXT4_LOG_BLOCK_KIB = 1024 + 24,
	EXT4_MAGIC = 1024 + 56,
	EXT4_REVISION = 1024 + 76,

	QCOW2_VERSION = 4,
	QCOW2_CLUSTER_BITS = 20,
	QCOW2_SIZE = 24,
	QCOW2_L1_COUNT = 36,
	QCOW2_L1_OFFSET = 40,
	QCOW2_REFCOUNTS_OFFSET = 48,
	QCOW2_REFCOUNTS_CLUSTERS = 56,
	QCOW2_INCOMPATIBLE = 72,
	QCOW2_USES_ZSTD = 1 << 3,
	QCOW2_HAS_SUBCLUSTERS = 1 << 4,
	QCOW2_SUBCLUSTERS = 32,

	VMDK_FLAGS = 8,
	VMDK_SECTORS = 12,
	VMDK_GRAIN_SECTORS = 20,
	VMDK_TABLE_ENTRIES = 44,
	VMDK_DIRECTORY_SECTOR = 56,
	VMDK_COMPRESSED = 1 << 16,
	VMDK_TABLE_ENTRIES_MAX = 512,
};

static int read_head(void *head, uint64_t offset_bytes, void *out, size_t len)
{
	memcpy(out, (const uint8_t *)head + offset_bytes, len);
	return 0;
}

/*
 * Where the last partition ends, in sectors. A GPT's backup is often dropped on purpose, so it does not
 * count. A table that is damaged, or goes on past the head, counts as far as it could be read.
 */
static uint64_t partitions_end(const uint8_t *head)
{
	AUTO_PARTITION_TABLE struct partition_table table = { 0 };
	uint64_t end;

	partition_table_read(&(struct medium){ read_head, (void *)head, STREAM_HEAD_BYTES }, &table, NULL);
	end = table.is_gpt ? STREAM_HEAD_BYTES / SECTOR : 0;
	for (size_t i = 0; i < table.list.len; i++) {
		const struct partition *each = &table.list.items[i];

		end = MAX(end, (each->first_sector + each->sectors) * (table.sector_bytes / SECTOR));
	}
	return end;
}

/* A tar file's magic number comes after a name that is padded with zeroes, and some octal numbers. */
static bool is_part_of_tar_header(const uint8_t *head, size_t len)
{
	size_t name_len = strnlen((const char *)head, TAR_NAME_BYTES);

	for (size_t i = name_len; i < MIN(len, TAR_NUMBERS_END); i++)
		if (head[i] && (i < TAR_NAME_BYTES || !strchr(" 01234567", head[i])))
			return false;
	return name_len > 0 && name_len < MIN(len, TAR_NAME_BYTES);
}

int raw_check_whole(const uint8_t head[STREAM_HEAD_BYTES], uint64_t len_bytes, struct err *err)
{
	uint64_t log_block_kib = load_le(head + EXT4_LOG_BLOCK_KIB, 4), sectors = 0;
	const char *what = "partitions need";

	if (load_le(head + EXT4_MAGIC, 2) == 0xef53 && log_block_kib <= 6 &&
	    load_le(head + EXT4_REVISION, 4) <= 1) {
		what = "filesystem needs";
		sectors = load_le(head + EXT4_BLOCKS_LOW, 4) << (log_block_kib + 1);
	} else {
		sectors = partitions_end(head);
	}
	if (len_bytes && len_bytes < SNIFF_BYTES &&
	    (sniff_is_part_of_magic(head, len_bytes) || is_part_of_tar_header(head, len_bytes)))
		return err_set(
			err, -EINVAL,
			"it seems to be cut short within its header; --format raw imports it as it is");
	if (sectors > len_bytes / SECTOR)
		return err_set(err, -EINVAL,
			       "it is cut short: it has %" PRIu64 " sectors, and its %s %" PRIu64
			       "; --format raw imports it as it is",
			       len_bytes / SECTOR, what, sectors);
	return 0;
}

bool is_cut_in_padding(struct file_range file)
{
	uint8_t last;

	return file.len_bytes % SECTOR && file_range_read(file, file.len_bytes - 1, &last, 1, NULL) == 0 &&
	       last == 0;
}

struct walk {
	struct file_range file;
	uint64_t size_bytes, cluster_bytes; /* of the disk; and of its clusters or grains */
	uint64_t table_bytes;		    /* read so far */
	uint64_t features;
	uint64_t last_compressed; /* the offset of a compressed cluster that ends in a partial sector, or 0 */
	struct err *err;
};

static int refuse(const struct walk *walk)
{
	return err_set(walk->err, -EINVAL, "it is damaged or cut short: its tables point past its end");
}

static int need(const struct walk *walk, uint64_t offset_bytes, uint64_t len_bytes)
{
	return range_fits(offset_bytes, len_bytes, walk->file.len_bytes) ? 0 : refuse(walk);
}

/* Tables do not overlap, so together they are no longer than the file. That bounds the time. */
static int read_table(struct walk *walk, uint64_t offset_bytes, uint64_t len, uint8_t **table)
{
	walk->table_bytes += len;
	if (len > TABLE_BYTES_MAX || walk->table_bytes > walk->file.len_bytes ||
	    need(walk, offset_bytes, len) < 0)
		return refuse(walk);
	*table = mem_alloc(len + 1);
	return file_range_read(walk->file, offset_bytes, *table, len, walk->err);
}

/* A cluster at the end of the disk needs only the part that the disk has. */
static int need_data(const struct walk *walk, uint64_t index, uint64_t offset_bytes, uint64_t len_bytes)
{
	if (!len_bytes || index >= div_round_up(walk->size_bytes, walk->cluster_bytes))
		return 0;
	return need(walk, offset_bytes, MIN(len_bytes, walk->size_bytes - index * walk->cluster_bytes));
}

/* Whether the compressed data at this offset ends exactly where the file does. */
static bool ends_the_file(const struct walk *walk, uint64_t offset_bytes)
{
	size_t len = walk->file.len_bytes - offset_bytes, used = 0;
	AUTO_FREE uint8_t *in = mem_alloc(len), *out = mem_alloc(walk->cluster_bytes);
	struct libdeflate_decompressor *inflater;

	if (file_range_read(walk->file, offset_bytes, in, len, NULL) < 0)
		return false;
	if (walk->features & QCOW2_USES_ZSTD)
		return ZSTD_findFrameCompressedSize(in, len) == len;
	inflater = libdeflate_alloc_decompressor();
	if (!inflater ||
	    libdeflate_deflate_decompress_ex(inflater, in, len, out, walk->cluster_bytes, &used, NULL))
		used = 0;
	libdeflate_free_decompressor(inflater);
	return used == len;
}

/* The entry says only in which sector the data ends, and not every writer pads the file to a whole sector. */
static int qcow2_need_compressed(struct walk *walk, uint64_t entry)
{
	int offset_bits = 70 - __builtin_ctzll(walk->cluster_bytes);
	uint64_t offset = entry & ((UINT64_C(1) << offset_bits) - 1);
	uint64_t end = (offset / SECTOR + ((entry & (QCOW2_COMPRESSED - 1)) >> offset_bits) + 1) * SECTOR;

	if (end <= walk->file.len_bytes)
		return 0;
	if (offset >= walk->file.len_bytes || end - walk->file.len_bytes >= SECTOR)
		return refuse(walk);
	walk->last_compressed = MAX(walk->last_compressed, offset);
	return 0;
}

static int qcow2_walk_l2(struct walk *walk, uint64_t l1_index, uint64_t offset_bytes)
{
	size_t entry_bytes = walk->features & QCOW2_HAS_SUBCLUSTERS ? 16 : 8;
	uint64_t count = walk->cluster_bytes / entry_bytes;
	AUTO_FREE uint8_t *table = NULL;
	int rc = read_table(walk, offset_bytes, walk->cluster_bytes, &table);

	for (uint64_t i = 0; rc == 0 && i < count; i++) {
		uint64_t entry = load_be(table + i * entry_bytes, 8), len = walk->cluster_bytes;

		if (entry_bytes > 8) {
			uint64_t allocated = load_be(table + i * entry_bytes + 12, 4);

			len = allocated
				      ? len / QCOW2_SUBCLUSTERS * (uint64_t)(64 - __builtin_clzll(allocated))
				      : 0;
		}
		if (entry & QCOW2_COMPRESSED)
			rc = qcow2_need_compressed(walk, entry);
		else if (entry & QCOW2_OFFSET_MASK && !(entry & QCOW2_READS_ZERO))
			rc = need_data(walk, l1_index * count + i, entry & QCOW2_OFFSET_MASK, len);
	}
	return rc;
}

static int qcow2_walk_refcounts(struct walk *walk, const uint8_t *header)
{
	uint64_t len = load_be(header + QCOW2_REFCOUNTS_CLUSTERS, 4) * walk->cluster_bytes;
	AUTO_FREE uint8_t *table = NULL;
	int rc = read_table(walk, load_be(header + QCOW2_REFCOUNTS_OFFSET, 8), len, &table);

	for (uint64_t at = 0; rc == 0 && at < len; at += 8)
		rc = need(walk, load_be(table + at, 8) & QCOW2_OFFSET_MASK, walk->cluster_bytes);
	return rc;
}

int qcow2_check_whole(struct file_range file, struct err *err)
{
	struct walk walk = { file, .err = err };
	AUTO_FREE uint8_t *l1 = NULL;
	uint8_t header[SECTOR];
	uint64_t cluster_bits, l1_count;
	int rc = file_range_read(file, 0, header, sizeof(header), err);

	if (rc < 0)
		return rc;
	cluster_bits = load_be(header + QCOW2_CLUSTER_BITS, 4);
	if (cluster_bits < 9 || cluster_bits > 21)
		return err_set(err, -EINVAL, "its qcow2 header is damaged");
	walk.cluster_bytes = UINT64_C(1) << cluster_bits;
	walk.size_bytes = load_be(header + QCOW2_SIZE, 8);
	walk.features = load_be(header + QCOW2_VERSION, 4) > 2 ? load_be(header + QCOW2_INCOMPATIBLE, 8) : 0;
	l1_count = load_be(header + QCOW2_L1_COUNT, 4);
	rc = qcow2_walk_refcounts(&walk, header);
	if (rc == 0)
		rc = read_table(&walk, load_be(header + QCOW2_L1_OFFSET, 8), l1_count * 8, &l1);
	for (uint64_t i = 0; rc == 0 && i < l1_count; i++)
		if (load_be(l1 + i * 8, 8) & QCOW2_OFFSET_MASK)
			rc = qcow2_walk_l2(&walk, i, load_be(l1 + i * 8, 8) & QCOW2_OFFSET_MASK);
	if (rc == 0 && walk.last_compressed && !ends_the_file(&walk, walk.last_compressed))
		return refuse(&walk);
	return rc;
}

static int vmdk_walk_table(struct walk *walk, uint64_t first_grain, uint64_t sector, uint64_t count)
{
	AUTO_FREE uint8_t *table = NULL;
	int rc = read_table(walk, sector * SECTOR, count * 4, &table);

	/* 0 and 1 both stand for a grain of zeroes. A compressed grain has a checksum of its own. */
	for (uint64_t i = 0; rc == 0 && i < count; i++)
		if (load_le(table + i * 4, 4) > 1)
			rc = need_data(walk, first_grain + i, load_le(table + i * 4, 4) * SECTOR,
				       walk->features & VMDK_COMPRESSED ? SECTOR : walk->cluster_bytes);
	return rc;
}

int vmdk_check_whole(struct file_range file, struct err *err)
{
	struct walk walk = { file, .err = err };
	AUTO_FREE uint8_t *directory = NULL;
	uint64_t entries, tables, sector;
	uint8_t header[SECTOR];
	int rc = file_range_read(file, 0, header, sizeof(header), err);

	if (rc == 0 && is_cut_in_padding(file))
		rc = err_set(err, -EINVAL, "it is cut short within a sector");
	if (rc < 0)
		return rc;
	sector = load_le(header + VMDK_DIRECTORY_SECTOR, 8);
	if (sector == UINT64_MAX) /* The file ends with a footer, without which qemu-img refuses it. */
		return 0;
	walk.features = load_le(header + VMDK_FLAGS, 4);
	walk.size_bytes = load_le(header + VMDK_SECTORS, 8) * SECTOR;
	walk.cluster_bytes = load_le(header + VMDK_GRAIN_SECTORS, 4) * SECTOR;
	entries = load_le(header + VMDK_TABLE_ENTRIES, 4);
	if (!walk.cluster_bytes || !entries || entries > VMDK_TABLE_ENTRIES_MAX)
		return err_set(err, -EINVAL, "its vmdk header is damaged");
	tables = div_round_up(walk.size_bytes, walk.cluster_bytes * entries);
	rc = read_table(&walk, sector * SECTOR, tables * 4, &directory);
	for (uint64_t i = 0; rc == 0 && i < tables; i++)
		if (load_le(directory + i * 4, 4))
			rc = vmdk_walk_table(&walk, i * entries, load_le(directory + i * 4, 4), entries);
	return rc;
}
