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

	/* Random bytes that were made beforehand. Writes cycle through them. */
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
/*
 * Puts the next request of the run in the slot. Returns false if the disk has reached --bytes, or if --verify
 * is on and another request is using the chosen block.
 */
bool target_choose(struct target *target, struct slot *slot);
/* Puts a read of the next block that this run wrote in the slot. Returns false if there are no more. */
bool target_choose_written(struct target *target, struct slot *slot);
/*
 * Checks a finished request. Returns 1 if its data was verified, 0 if there was none to verify, or an error.
 */
int target_verify(struct target *target, const struct slot *slot, struct err *err);
