/*
 * The in-flight region lets a new back end replay the requests that the last one fetched and did not finish.
 * It is shared memory that outlives the back end, with one block for each queue. Call these functions on the
 * loop's thread.
 *
 * The layout comes from the vhost-user specification, and must never change. The daemon may be killed between
 * any two stores, so their order matters. The front end can write to the region, so no value in it is
 * trusted.
 */
#pragma once

#include "vhost/memory.h"

/* There is one entry for each descriptor. A request uses that of its head descriptor. */
struct inflight_entry {
	uint8_t in_flight;
	uint8_t padding[5];
	uint16_t next;	/* links the requests of the last batch that finished */
	uint64_t order; /* rises with each request that is fetched */
};

struct inflight_block {
	uint64_t features;
	uint16_t version; /* 0 until the block is first used */
	uint16_t entry_count;
	uint16_t last_finished; /* the start of the list that `next` links */
	uint16_t used_index;	/* used.idx when in_flight flags were last cleared */
	struct inflight_entry entries[];
};

/* One ring's view of the region. With a zeroed struct, the calls that record requests do nothing. */
struct inflight {
	volatile struct inflight_block *block;
	uint64_t next_order;
	struct inflight_replay {
		uint64_t order;
		uint16_t head;
	} * replays; /* the requests that the last back end left unfinished, oldest first */
	uint32_t replay_count, replayed_count;
};

/* Fills in the shape's size, and returns a sealed memfd or a negative errno. */
int inflight_create(struct vhost_inflight_shape *shape, struct err *err);
int inflight_check_shape(const struct vhost_inflight_shape *shape, struct err *err);
/* Attaches a ring to its block, repairs the block after a crash, and lists the requests to replay. */
int inflight_recover(struct inflight *inflight, const struct mapping *region,
		     const struct vhost_inflight_shape *shape, uint32_t queue, uint32_t ring_size,
		     uint16_t used_index, struct err *err);
void inflight_forget(struct inflight *inflight);

static inline bool inflight_has_replays(const struct inflight *inflight)
{
	return inflight->replayed_count < inflight->replay_count;
}

static inline void inflight_record_fetched(struct inflight *inflight, uint16_t head)
{
	if (!inflight->block)
		return;
	inflight->block->entries[head].order = inflight->next_order++;
	inflight->block->entries[head].in_flight = 1;
}

/* Call it for each request of a batch, before used.idx advances. */
static inline void inflight_record_finished(struct inflight *inflight, uint16_t head)
{
	if (!inflight->block)
		return;
	inflight->block->entries[head].next = inflight->block->last_finished;
	inflight->block->last_finished = head;
}

/* Clears the in_flight flags of the batch. Call it after used.idx has advanced. */
void inflight_record_published(struct inflight *inflight, uint32_t ring_size, uint16_t used_index);
