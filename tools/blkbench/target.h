/* One disk under load: its connection, the choice of each request, and what its blocks must hold. */
#pragma once

#include "tools/blkbench/plan.h"
#include "vhost/driver.h"

/* One of the requests that a queue keeps in flight. */
struct slot {
	struct vhost_request request;
	uint8_t *buffer;
	uint64_t block;
	uint64_t started_ns;
	struct slot *next_idle;
};

struct target {
	const struct plan *plan;
	struct vhost_driver *driver;
	struct slot *slots;
	struct slot **idle; /* a stack for each queue */
	uint64_t block_count, next_block, random_state;
	uint64_t issued_bytes, finished_count, unflushed_count;

	/* Writes take turns through random bytes that were made beforehand. */
	uint8_t *noise;
	uint64_t noise_blocks, next_noise;

	/* For --verify. */
	struct block_state {
		uint32_t writes : 31, busy : 1;
	} * blocks;
	uint64_t first_stamp;
};

/* Release the target even if this fails. */
int target_open(struct target *target, const struct plan *plan, size_t index, struct err *err);
void target_release(struct target *target);
/* Makes the slot's request the load's next. Returns false if the disk has moved enough, or the block is busy.
 */
bool target_choose(struct target *target, struct slot *slot);
/* Makes it a read of the next block that this run wrote, from next_block on. Returns false at the end. */
bool target_choose_written(struct target *target, struct slot *slot);
/* For a finished read or write. Returns 1 if it was checked, 0 if not, or an error. */
int target_verify(struct target *target, const struct slot *slot, struct err *err);
