/* Lets a fiber wait for one disk op. It is apart from disk.c because the simulator's disk uses it too. */
#include "base/fiber.h"
#include "base/mem.h"
#include "cache/disk.h"

DEFINE_LATCHED(latched_op, struct disk_op);

int disk_call(struct disk *disk, enum disk_verb verb, void *data, size_t len, uint64_t offset)
{
	struct latched_op call = { .op = { .verb = verb,
					   .unhurried = true,
					   .data = data,
					   .len = len,
					   .offset = offset,
					   .done = latched_op_done } };

	disk_submit(disk, &call.op);
	return latch_wait(&call.latch);
}

int disk_fill_from(struct disk *disk, const struct iovec *buffers, size_t from, size_t len, uint64_t offset)
{
	struct latched_op call = { .op = { .verb = DISK_FILL,
					   .unhurried = true,
					   .len = len,
					   .offset = offset,
					   .done = latched_op_done } };
	VEC(struct iovec) parts = { 0 };
	int rc;

	for (; from >= buffers->iov_len; buffers++)
		from -= buffers->iov_len;
	for (size_t part_len; len > 0; len -= part_len, from = 0, buffers++) {
		part_len = MIN(buffers->iov_len - from, len);
		vec_push(&parts, (struct iovec){ (uint8_t *)buffers->iov_base + from, part_len });
	}
	call.op.iov = parts.items;
	call.op.iov_count = (unsigned)parts.len;
	disk_submit(disk, &call.op);
	rc = latch_wait(&call.latch);
	free(parts.items);
	return rc;
}
