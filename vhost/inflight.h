/*
 * The in-flight region: which requests were fetched and not finished, in memory that the front end keeps
 * for the next back end. The layout is the vhost-user specification's, and must never change. We may be
 * killed between any two stores, hence their order. The front end can write here, so nothing is trusted.
 */
#pragma once

#include "vhost/memory.h"

struct inflight_entry {
	uint8_t in_flight;
	uint8_t padding[5];
	uint16_t next; /* in the last batch */
	uint64_t order;
};

struct inflight_block {
	uint64_t features;
	uint16_t version; /* 0 until it is first used */
	uint16_t entry_count;
	uint16_t last_finished;
	uint16_t used_index;
	struct inflight_entry entries[];
};

/* One ring's view of the region. Zero tracks nothing. */
struct inflight {
	volatile struct inflight_block *block;
	uint64_t next_order;
	struct inflight_replay {
		uint64_t order;
		uint16_t head;
	} * replays; /* what the last back end left unfinished, oldest first */
	uint32_t replay_count, replayed_count;
};

/* Fills in the shape's size, and returns a sealed memfd or a negative errno. */
int inflight_create(struct vhost_inflight_shape *shape, struct err *err);
int inflight_check_shape(const struct vhost_inflight_shape *shape, struct err *err);
/* Repairs the ring's block after a crash, and lists what to replay. */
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

/* For each head of a batch, before used.idx moves. */
static inline void inflight_record_finished(struct inflight *inflight, uint16_t head)
{
	if (!inflight->block)
		return;
	inflight->block->entries[head].next = inflight->block->last_finished;
	inflight->block->last_finished = head;
}

/* After used.idx has moved. */
void inflight_record_published(struct inflight *inflight, uint32_t ring_size, uint16_t used_index);
