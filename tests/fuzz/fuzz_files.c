/*
 * Fuzzes what the confined process parses without libext2fs: partition tables, journals and hash trees. The
 * first byte chooses which, and the rest is a disk, a journal or a folder, padded with zeroes.
 */
#include <endian.h>
#include <libdeflate.h>
#include <string.h>
#include <sys/types.h>

#include <ext2fs/ext2fs.h>

#include "base/check.h"
#include "base/wire.h"
#include "client/partitions.h"
#include "client/signature.h"
#include "tools/blkctl/files/confined/htree.h"
#include "tools/blkctl/files/confined/journal.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len);

enum {
	BLOCK = 1024,
	BLOCK_COUNT = 24,
	/* Each block takes only this much of the input, so that a short input has many blocks. */
	GIVEN_BYTES = 96,
};

static uint8_t image[BLOCK_COUNT * BLOCK];

static void spread(struct reader in, size_t block_bytes)
{
	memset(image, 0, sizeof(image));
	for (size_t at = 0; at < sizeof(image) && in.left; at += block_bytes)
		read_bytes(&in, image + at, MIN(in.left, GIVEN_BYTES));
}

static int read_disk(void *arg, uint64_t offset_bytes, void *out, size_t len)
{
	(void)arg;
	ASSERT(range_fits(offset_bytes, len, sizeof(image)));
	memcpy(out, image + offset_bytes, len);
	return 0;
}

/* Gives the GPT in sector 1 its checksums, which a fuzzer would not find. */
static void seal_gpt(void)
{
	uint32_t fields[23];
	uint64_t len;

	memcpy(fields, image + 512, sizeof(fields));
	len = (uint64_t)fields[20] * fields[21];
	if (range_fits(fields[18] * UINT64_C(512), len, sizeof(image)))
		fields[22] = libdeflate_crc32(0, image + fields[18] * UINT64_C(512), len);
	fields[4] = 0;
	fields[4] = libdeflate_crc32(0, fields, sizeof(fields));
	memcpy(image + 512, fields, sizeof(fields));
}

static void try_partitions(struct reader in)
{
	const struct medium disk = { read_disk, NULL, sizeof(image) };
	AUTO_PARTITION_TABLE struct partition_table table = { 0 };

	/* An MBR's entries are at the end of its sector, so each sector has its input at both ends. */
	spread(in, 512);
	for (size_t at = 0; at < sizeof(image); at += 512)
		memcpy(image + at + 446, image + at, 66);
	seal_gpt();
	if (partition_table_read(&disk, &table, NULL) < 0)
		return;
	for (size_t i = 0; i < table.list.len; i++) {
		struct medium part = partition_medium(&disk, &table, &table.list.items[i]);

		ASSERT(range_fits(part.start_bytes, part.size_bytes, sizeof(image)));
		signature_find(&part);
	}
}

static void want_block(void *arg, uint32_t block)
{
	(void)arg;
	ASSERT(block < BLOCK_COUNT);
}

static void read_block(void *arg, uint32_t block, uint8_t *out)
{
	read_disk(arg, (uint64_t)block * BLOCK, out, BLOCK);
}

static void seal(uint8_t *block, uint32_t seed, size_t at)
{
	uint32_t crc = 0;

	memcpy(block + at, &crc, sizeof(crc));
	crc = htobe32(ext2fs_crc32c_le(seed, block, BLOCK));
	memcpy(block + at, &crc, sizeof(crc));
}

/* Gives a right checksum to the superblock, and to each other block whose last byte of input is 0. */
static void seal_journal(void)
{
	uint32_t seed = ext2fs_crc32c_le(UINT32_MAX, image + 48, 16);

	seal(image, UINT32_MAX, 252);
	for (uint8_t *block = image + BLOCK; block < image + sizeof(image); block += BLOCK)
		if (block[0] && !block[GIVEN_BYTES - 1])
			seal(block, seed, block[7] == 2 ? 16 : BLOCK - 4);
}

static void try_journal(struct reader in)
{
	const struct journal_source source = { BLOCK, BLOCK_COUNT, read_block, want_block };
	struct journal journal;
	uint8_t block[BLOCK];
	int rc;

	spread(in, BLOCK);
	seal_journal();
	rc = journal_replay(&source, &journal, NULL);
	for (size_t i = 0; rc == 0 && i < journal.copies.len; i++) {
		const struct journal_copy *copy = &journal.copies.items[i];

		ASSERT(!copy->is_revoke && journal_find(&journal, copy->fs_block) == copy);
		journal_read(&journal, copy, block);
	}
	free(journal.copies.items);
}

static bool read_folder(void *arg, uint32_t block, uint8_t *out)
{
	if (block < BLOCK_COUNT)
		read_block(arg, block, out);
	return block < BLOCK_COUNT;
}

static uint32_t hash_name(void *arg, uint8_t method)
{
	(void)arg;
	return method * 0x01010101U;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len)
{
	struct reader in = reader_of(data, len);
	uint8_t choice = read_u8(&in) % 3;

	if (choice == 0) {
		try_partitions(in);
	} else if (choice == 1) {
		try_journal(in);
	} else {
		spread(in, BLOCK);
		htree_find(&(struct htree_source){ BLOCK, read_folder, hash_name }, "name", 4);
	}
	return 0;
}
