/*
 * There are two copies of the superblock, in case one is damaged. Each fits in one sector, so a power cut
 * leaves it wholly old or wholly new.
 */
#include "cache/super.h"

#include <string.h>

#include "base/checksum.h"
#include "base/mem.h"
#include "base/wire.h"

#define SUPER_MAGIC "blkdCACH"
enum {
	SUPER_VERSION = 1,
	MAGIC_BYTES = 8,
	COPIES = 2,
	SUMMED_BYTES = 120, /* the fields, and zeroes as room for later ones */
	LOAD_TRIES = 5	    /* a read error may be transient */
};

static int decode(const uint8_t *copy, struct super *out, struct err *err)
{
	struct reader in = reader_of(copy + MAGIC_BYTES, SUMMED_BYTES - MAGIC_BYTES);
	struct reader trailer = reader_of(copy + SUMMED_BYTES, sizeof(uint64_t));
	uint32_t version = read_u32(&in);

	if (memcmp(copy, SUPER_MAGIC, MAGIC_BYTES) != 0 || read_u64(&trailer) != checksum(copy, SUMMED_BYTES))
		return -EBADMSG;
	if (version != SUPER_VERSION)
		return err_set(
			err, -EPROTO,
			"the cache file has format version %u, and this blkd reads only %d; upgrade blkd",
			version, SUPER_VERSION);
	out->identity = read_u64(&in);
	out->secret = read_u64(&in);
	out->serial = read_u64(&in);
	out->boot = read_u32(&in);
	out->segment_blocks = read_u32(&in);
	out->tail_number = read_u64(&in);
	out->tail_segment = read_u32(&in);
	out->gap = read_u64(&in);
	out->meta_boot = read_u32(&in);
	out->synced = read_u64(&in);
	out->store_sum = read_u64(&in);
	return 0;
}

static int load_once(struct disk *disk, uint8_t *block, struct super *out, struct err *err)
{
	int blank = 0;

	*out = (struct super){ 0 };
	for (uint64_t i = 0; i < COPIES; i++) {
		struct super copy;
		int rc = disk_call(disk, DISK_READ, block, BLOCK_BYTES, i * BLOCK_BYTES);

		blank += rc == 0 && mem_is_zero(block, BLOCK_BYTES);
		rc = rc < 0 ? rc : decode(block, &copy, err);
		if (rc == -EPROTO)
			return rc;
		if (rc == 0 && copy.serial > out->serial)
			*out = copy;
	}
	return out->serial ? 0 : blank == COPIES ? -ENOENT : -EBADMSG;
}

int super_load(struct disk *disk, struct super *out, struct err *err)
{
	AUTO_FREE uint8_t *block = mem_alloc_pages(BLOCK_BYTES);

	for (int tries = 0; tries < LOAD_TRIES; tries++) {
		int rc = load_once(disk, block, out, err);

		if (rc != -EBADMSG)
			return rc;
	}
	return err_set(
		err, -EBADMSG,
		"the cache file's superblock is unreadable, so it is damaged or not blkd's; move the data "
		"directory away to start as a new node, and attach its volumes with --force");
}

int super_store(struct disk *disk, struct super *super)
{
	AUTO_FREE uint8_t *blocks = memset(mem_alloc_pages(COPIES * BLOCK_BYTES), 0, COPIES * BLOCK_BYTES);
	AUTO_BUF struct buf out = { 0 };

	buf_put(&out, SUPER_MAGIC, MAGIC_BYTES);
	buf_put_u32(&out, SUPER_VERSION);
	buf_put_u64(&out, super->identity);
	buf_put_u64(&out, super->secret);
	buf_put_u64(&out, ++super->serial);
	buf_put_u32(&out, super->boot);
	buf_put_u32(&out, super->segment_blocks);
	buf_put_u64(&out, super->tail_number);
	buf_put_u32(&out, super->tail_segment);
	buf_put_u64(&out, super->gap);
	buf_put_u32(&out, super->meta_boot);
	buf_put_u64(&out, super->synced);
	buf_put_u64(&out, super->store_sum);
	while (out.len < SUMMED_BYTES)
		buf_put_u8(&out, 0);
	buf_put_u64(&out, checksum(out.data, out.len));
	for (size_t i = 0; i < COPIES; i++)
		memcpy(blocks + i * BLOCK_BYTES, out.data, out.len);
	return disk_call(disk, DISK_WRITE, blocks, COPIES * BLOCK_BYTES, 0);
}
