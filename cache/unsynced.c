/*
 * fdatasync writes back all of a file's dirty pages, and fills can leave gigabytes of them. msync with
 * MS_SYNC gives the same guarantee for one range: the data, the metadata that leads to it, and a flush of the
 * device's cache. Linux does so for the range of the file that is mapped, however it was written, and reports
 * any write error of the file as fdatasync would.
 *
 * So a sync is either one fdatasync, or one msync for each run of chunks that were written since the sync
 * before it began. The second is enough only if that earlier sync has ended and worked. The first sync is of
 * the whole file, which covers what a killed daemon left in the page cache.
 */
#include "cache/unsynced.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

/* The size of a segment, so that a chunk has either the log's pages or the read cache's. */
#define CHUNK_BYTES (2 * MIB)
/* Each further msync flushes the device again, which takes about as long as writing this much. */
#define FLUSH_COST_BYTES (128 * KIB)

struct sync_plan {
	int fd;
	uint8_t *mapping; /* NULL for the whole file */
	uint64_t size_bytes;
	uint32_t *chunks;
	size_t count;
};

void unsynced_open(struct unsynced *unsynced, int fd, uint64_t size_bytes, bool is_cached)
{
	void *mapping = is_cached ? mmap(NULL, size_bytes, PROT_NONE, MAP_SHARED, fd, 0) : MAP_FAILED;

	*unsynced = (struct unsynced){ fd, mapping == MAP_FAILED ? NULL : mapping, size_bytes };
}

void unsynced_close(struct unsynced *unsynced)
{
	if (unsynced->mapping)
		munmap(unsynced->mapping, unsynced->size_bytes);
	free(unsynced->chunks.items);
}

void unsynced_add_write(struct unsynced *unsynced, uint64_t offset, size_t len)
{
	for (uint64_t chunk = offset / CHUNK_BYTES; unsynced->mapping && chunk * CHUNK_BYTES < offset + len;
	     chunk++) {
		if (!unsynced->chunks.len || *vec_last(&unsynced->chunks) != chunk)
			vec_push(&unsynced->chunks, (uint32_t)chunk);
	}
}

void unsynced_add_fill(struct unsynced *unsynced, size_t len)
{
	unsynced->fill_bytes += len;
}

struct sync_plan *unsynced_begin(struct unsynced *unsynced)
{
	struct sync_plan *plan = NEW(struct sync_plan);
	size_t count = unsynced->chunks.len;

	*plan = (struct sync_plan){ unsynced->fd, NULL, unsynced->size_bytes, unsynced->chunks.items, count };
	if (unsynced->is_complete && !unsynced->syncs &&
	    unsynced->fill_bytes > (MAX(count, 1) - 1) * FLUSH_COST_BYTES)
		plan->mapping = unsynced->mapping;
	else
		unsynced->fill_bytes = 0;
	unsynced->chunks = (typeof(unsynced->chunks)){ 0 };
	unsynced->syncs++;
	return plan;
}

static int compare_chunks(const void *a, const void *b)
{
	uint32_t left = *(const uint32_t *)a, right = *(const uint32_t *)b;

	return (left > right) - (left < right);
}

/* Gives the run of adjacent chunks that starts at index `first`, and returns the index of the next run. */
static size_t next_run(const struct sync_plan *plan, size_t first, uint64_t *offset, size_t *len)
{
	size_t end = first + 1;

	while (end < plan->count && plan->chunks[end] <= plan->chunks[end - 1] + 1)
		end++;
	*offset = plan->chunks[first] * CHUNK_BYTES;
	*len = MIN((plan->chunks[end - 1] + 1) * CHUNK_BYTES, plan->size_bytes) - *offset;
	return end;
}

int unsynced_sync(struct sync_plan *plan)
{
	uint64_t offset;
	size_t len;

	if (!plan->mapping)
		return fdatasync(plan->fd) < 0 ? -errno : 0;
	if (plan->count > 1) {
		qsort(plan->chunks, plan->count, sizeof(*plan->chunks), compare_chunks);
		/* All runs go to the device side by side. This waits for nothing, so it hides no error. */
		for (size_t i = 0; i < plan->count;) {
			i = next_run(plan, i, &offset, &len);
			sync_file_range(plan->fd, (off_t)offset, (off_t)len, SYNC_FILE_RANGE_WRITE);
		}
	}
	for (size_t i = 0; i < plan->count;) {
		i = next_run(plan, i, &offset, &len);
		if (msync(plan->mapping + offset, len, MS_SYNC) < 0)
			return -errno;
	}
	return 0;
}

void unsynced_end(struct unsynced *unsynced, struct sync_plan *plan, int res)
{
	unsynced->is_complete = res == 0 && (unsynced->is_complete || !plan->mapping);
	unsynced->syncs--;
	free(plan->chunks);
	free(plan);
}
