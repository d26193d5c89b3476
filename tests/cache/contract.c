/*
 * Checks a disk or a metadata store through its header alone, so that the simulator's fakes face the same
 * tests.
 */
#include "tests/cache/contract.h"

#include <string.h>

#include "base/fiber.h"
#include "base/mem.h"

#define EXPECT(condition)                                                       \
	do {                                                                    \
		if (!(condition))                                               \
			return err_set(err, -EPROTO, "not so: %s", #condition); \
	} while (0)

enum {
	BLOCKS = 256,
	READS = 600
};

static int write_block(void *arg, size_t index, struct err *err)
{
	AUTO_FREE uint8_t *block = memset(mem_alloc_pages(BLOCK_BYTES), (int)index, BLOCK_BYTES);

	EXPECT(disk_call(arg, DISK_WRITE, block, BLOCK_BYTES, index * BLOCK_BYTES) == 0);
	return 0;
}

static int read_block(void *arg, size_t number, struct err *err)
{
	AUTO_FREE uint8_t *block = mem_alloc_pages(BLOCK_BYTES);
	size_t index = number % BLOCKS;
	const void *peeked;

	EXPECT(disk_call(arg, DISK_READ, block, BLOCK_BYTES, index * BLOCK_BYTES) == 0);
	EXPECT(block[0] == index && memcmp(block, block + 1, BLOCK_BYTES - 1) == 0);
	for (int i = 0; i < 8; i++) {
		peeked = disk_peek(arg, index * BLOCK_BYTES);
		EXPECT(!peeked || memcmp(peeked, block, BLOCK_BYTES) == 0);
	}
	return 0;
}

DEFINE_LATCHED(latched_op, struct disk_op);

/* Writes the first two blocks of `all` in the other order. */
static int write_two_buffers(struct disk *disk, uint8_t *all)
{
	struct iovec iov[] = { { all + BLOCK_BYTES, BLOCK_BYTES }, { all, BLOCK_BYTES } };
	struct latched_op call = { .op = { DISK_WRITE, .iov = iov, .iov_count = 2, .len = 2 * BLOCK_BYTES,
					   .done = latched_op_done } };

	disk_submit(disk, &call.op);
	return latch_wait(&call.latch);
}

int disk_contract_check(struct disk *disk, struct err *err)
{
	AUTO_FREE uint8_t *all = mem_alloc_pages(BLOCKS * BLOCK_BYTES);
	int rc;

	EXPECT(disk_size_bytes(disk) >= BLOCKS * BLOCK_BYTES);
	EXPECT(disk_call(disk, DISK_READ, all, BLOCKS * BLOCK_BYTES, 0) == 0 &&
	       mem_is_zero(all, BLOCKS * BLOCK_BYTES));
	all[0] = 1;
	EXPECT(write_two_buffers(disk, all) == 0 && disk_call(disk, DISK_READ, all, 2 * BLOCK_BYTES, 0) == 0);
	EXPECT(all[0] == 0 && all[BLOCK_BYTES] == 1);
	rc = fiber_each(BLOCKS, BLOCKS, write_block, disk, err);
	if (rc < 0)
		return rc;
	disk_expect_sync(disk, 0, BLOCKS * BLOCK_BYTES);
	EXPECT(disk_call(disk, DISK_SYNC, NULL, 0, 0) == 0);
	/* More ops at once than an engine takes, so that some wait in the backlog. */
	return fiber_each(READS, READS / 2, read_block, disk, err);
}

static bool has_text(struct meta *meta, struct meta_key key, const char *text)
{
	AUTO_BUF struct buf value = { 0 };

	buf_put(&value, "stale", 5);
	meta_get(meta, &key, &value, 1);
	return value.len == strlen(text) && memcmp(value.data, text, value.len) == 0;
}

int meta_contract_check(struct meta *meta, struct err *err)
{
	struct meta_key low = meta_key_of(META_PAGE, 1, UINT64_MAX, 0),
			middle = meta_key_of(META_PAGE, 255, 0, 0);
	struct meta_key high = meta_key_of(META_PAGE, 256, 0, 0), other = meta_key_of(META_LOG, 255, 0, 0);

	EXPECT(has_text(meta, low, ""));
	meta_put(meta, low, "first", 5);
	meta_put(meta, low, "low", 3);
	meta_put(meta, middle, "middle", 6);
	meta_put(meta, high, "high", 4);
	meta_put(meta, other, "other", 5);
	meta_drain(meta);
	EXPECT(has_text(meta, low, "low") && has_text(meta, middle, "middle"));
	meta_delete_range(meta, low, high);
	meta_put(meta, low, "again", 5);
	meta_drain(meta);
	EXPECT(has_text(meta, low, "again") && has_text(meta, middle, "") && has_text(meta, high, "high") &&
	       has_text(meta, other, "other"));
	meta_delete(meta, high);
	meta_drain(meta);
	EXPECT(has_text(meta, high, "") && !*meta_problem(meta));
	return 0;
}
