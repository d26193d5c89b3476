/* Lets a fiber wait for one disk op. It is apart from disk.c because the simulator's disk uses it too. */
#include "base/fiber.h"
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
