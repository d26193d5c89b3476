/*
 * One cache serves both disks, so a page in which they are equal is fetched once. The oldest page leaves
 * first.
 */
#include "tools/blkctl/files/confined/disk.h"

#include <string.h>

#include "base/check.h"
#include "base/table.h"
#include "tools/blkctl/files/confined/channel.h"

enum {
	PAGE_BYTES = 4096,
	BATCH_PAGES = READ_BYTES_MAX / PAGE_BYTES,
	/* 64 MiB: several batches for each disk, so that a page is used before it leaves. */
	CACHE_PAGES = 8 * BATCH_PAGES,
};

struct page {
	struct table_link link;
	uint64_t number;
	uint8_t data[PAGE_BYTES];
};

/* Pages that are in the cache, but have yet to be filled. */
struct batch {
	struct disk *disk;
	struct page *pages[BATCH_PAGES];
	size_t count;
};

static struct disk disks[JOB_DISKS_MAX];
static size_t disk_count;
static VEC(struct disk_range) changed;
static struct table cached;
static struct page *ring[CACHE_PAGES];
static size_t ring_next;

struct disk *disk_add(struct reader *in)
{
	struct disk *disk = &disks[disk_count];

	ASSERT(disk_count < JOB_DISKS_MAX);
	disk_count++;
	disk->size_bytes = read_u64(in);
	read_str(in, disk->name, sizeof(disk->name));
	return disk;
}

void disks_add_changed(struct reader *in)
{
	while (in->left && !in->bad) {
		uint64_t offset_bytes = read_u64(in);

		vec_push(&changed, (struct disk_range){ offset_bytes, read_u64(in) });
	}
}

bool disks_are_equal(uint64_t offset_bytes, uint64_t *len_bytes)
{
	uint64_t end_bytes = MIN(disks[0].size_bytes, disks[1].size_bytes);
	size_t low = 0, high = changed.len;
	bool is_equal = true;

	if (offset_bytes >= end_bytes)
		return false;
	while (low < high) {
		size_t middle = (low + high) / 2;

		if (changed.items[middle].offset_bytes + changed.items[middle].len_bytes <= offset_bytes)
			low = middle + 1;
		else
			high = middle;
	}
	if (low < changed.len) {
		const struct disk_range *next = &changed.items[low];

		is_equal = offset_bytes < next->offset_bytes;
		end_bytes = MIN(end_bytes, next->offset_bytes + (is_equal ? 0 : next->len_bytes));
	}
	*len_bytes = MIN(*len_bytes, end_bytes - offset_bytes);
	return is_equal;
}

static uint64_t hash_of(const struct disk *disk, uint64_t number)
{
	uint64_t len_bytes = PAGE_BYTES;
	bool is_first = disk == disks ||
			(disks_are_equal(number * PAGE_BYTES, &len_bytes) && len_bytes == PAGE_BYTES);

	return hash_u64(number * 2 + !is_first);
}

static struct page *find(uint64_t hash)
{
	table_each(page, &cached, hash, struct page, link)
		return page;
	return NULL;
}

/* Adds the missing pages of the range, and shortens it to the part for which the batch had no room. */
static void batch_add(struct batch *batch, struct disk_range *range)
{
	while (range->len_bytes && batch->count < BATCH_PAGES) {
		uint64_t number = range->offset_bytes / PAGE_BYTES, hash = hash_of(batch->disk, number);
		uint64_t len_bytes = MIN(range->len_bytes, PAGE_BYTES - range->offset_bytes % PAGE_BYTES);
		struct page **slot = &ring[ring_next % CACHE_PAGES];

		range->offset_bytes += len_bytes;
		range->len_bytes -= len_bytes;
		if (find(hash))
			continue;
		if (*slot)
			table_remove(&cached, &(*slot)->link);
		else
			*slot = mem_alloc(sizeof(**slot));
		(*slot)->number = number;
		table_add(&cached, &(*slot)->link, hash);
		batch->pages[batch->count++] = *slot;
		ring_next++;
	}
}

static int by_number(const void *a, const void *b)
{
	return compare_u64((*(struct page *const *)a)->number, (*(struct page *const *)b)->number);
}

static void batch_fill(struct batch *batch)
{
	static uint8_t received[READ_BYTES_MAX];
	AUTO_BUF struct buf request = { 0 };
	size_t len = 0;

	qsort(batch->pages, batch->count, sizeof(*batch->pages), by_number);
	buf_put_u8(&request, batch->disk != disks);
	for (size_t first = 0, end = 1; first < batch->count; first = end++) {
		uint64_t offset_bytes = batch->pages[first]->number * PAGE_BYTES, len_bytes;

		while (end < batch->count && batch->pages[end]->number == batch->pages[end - 1]->number + 1)
			end++;
		len_bytes = MIN((end - first) * PAGE_BYTES, batch->disk->size_bytes - offset_bytes);
		buf_put_u64(&request, offset_bytes);
		buf_put_u32(&request, (uint32_t)len_bytes);
		len += len_bytes;
	}
	channel_read(&request, received, len);
	for (size_t i = 0; i < batch->count; i++)
		memcpy(batch->pages[i]->data, received + i * PAGE_BYTES, PAGE_BYTES);
}

static void fetch(struct disk *disk, struct disk_range needed)
{
	struct batch batch = { .disk = disk };

	batch_add(&batch, &needed);
	while (batch.count < BATCH_PAGES && disk->wanted_next < disk->wanted.len) {
		struct disk_range *range = &disk->wanted.items[disk->wanted_next];

		batch_add(&batch, range);
		disk->wanted_next += range->len_bytes == 0;
	}
	if (disk->wanted_next == disk->wanted.len)
		disk->wanted_next = disk->wanted.len = 0;
	batch_fill(&batch);
}

void disk_read(struct disk *disk, uint64_t offset_bytes, void *out, size_t len)
{
	ASSERT(range_fits(offset_bytes, len, disk->size_bytes));
	while (len) {
		const struct page *page = find(hash_of(disk, offset_bytes / PAGE_BYTES));
		size_t skipped = offset_bytes % PAGE_BYTES, part = MIN(len, PAGE_BYTES - skipped);

		if (!page) {
			fetch(disk, (struct disk_range){ offset_bytes, len });
			continue;
		}
		out = mempcpy(out, page->data + skipped, part);
		offset_bytes += part;
		len -= part;
	}
}

void disk_want(struct disk *disk, uint64_t offset_bytes, uint64_t len_bytes)
{
	uint64_t number = offset_bytes / PAGE_BYTES;

	ASSERT(range_fits(offset_bytes, len_bytes, disk->size_bytes));
	if (len_bytes > PAGE_BYTES - offset_bytes % PAGE_BYTES || !find(hash_of(disk, number)))
		vec_push(&disk->wanted, (struct disk_range){ offset_bytes, len_bytes });
}
