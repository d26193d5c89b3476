/*
 * The pace of uploads. They yield to busy guests, unless the log needs the room; and they tell how long
 * they will still take, so that writers can spread what room is left over that time.
 */
#pragma once

#include "base/fiber.h"

/* Zero is idle. */
struct pace {
	uint64_t guest_work; /* requests, with large ones counting as several */
	uint64_t urgent_until_ns;

	uint64_t sampled_ns, sampled_work;
	uint64_t busy_until_ns;
	uint64_t next_fill_ns;
	unsigned filling;

	uint64_t backlog_packs, backlog_since_ns;
	uint64_t pack_ns, last_pack_ns; /* between one upload's end and the next */

	uint64_t memory_max_bytes; /* for packs' buffers; 0 for no bound */
	uint64_t queued_bytes;	   /* held by packs that took a turn */
	uint64_t last_bytes;	   /* held by builds' last packs, which took none */
};

static inline void pace_count_guest_request(struct pace *pace, uint64_t bytes)
{
	pace->guest_work += 1 + bytes / (64 * KIB);
}

/* For a while, uploads go as fast as they can. */
void pace_hurry(struct pace *pace, uint64_t at_ns);

/* Waits until a pack may be filled. If that succeeds, pace_end_fill has to follow. */
int pace_begin_fill(struct pace *pace, uint64_t *began_ns, struct err *err);
void pace_end_fill(struct pace *pace, uint64_t began_ns);

void pace_add_backlog(struct pace *pace, uint64_t packs);
void pace_count_upload(struct pace *pace);
/* For packs that will not be uploaded after all. */
void pace_drop_backlog(struct pace *pace, uint64_t packs);

static inline uint64_t pace_backlog_ns(const struct pace *pace)
{
	return pace->backlog_packs * pace->pack_ns;
}

static inline uint64_t pace_memory_bytes(const struct pace *pace)
{
	return pace->queued_bytes + pace->last_bytes;
}

/* Three quarters of the memory are for packs that take turns. One of them may always go. */
static inline bool pace_fits_queued(const struct pace *pace, uint64_t bytes)
{
	return !pace->memory_max_bytes || !pace->queued_bytes ||
	       pace->queued_bytes + bytes <= pace->memory_max_bytes / 4 * 3;
}

/* The rest is for last packs. They stay until their build ends, so they must not use up the others' share. */
static inline bool pace_fits_last(const struct pace *pace, uint64_t bytes)
{
	return !pace->memory_max_bytes || pace->last_bytes + bytes <= pace->memory_max_bytes / 4;
}
