#include "base/fiber.h"
#include "cache/disk.h"

struct call {
	struct disk_op op;
	struct latch finished;
};

static void call_done(struct disk_op *op, int res)
{
	latch_open(&container_of(op, struct call, op)->finished, res);
}

int disk_call(struct disk *disk, enum disk_verb verb, void *data, size_t len, uint64_t offset)
{
	struct call call = { .op = { .verb = verb,
				     .unhurried = true,
				     .data = data,
				     .len = len,
				     .offset = offset,
				     .done = call_done } };

	disk_submit(disk, &call.op);
	return latch_wait(&call.finished);
}
