/*
 * Paces uploads. They yield to busy guests, unless the log needs the room that they will free. This module
 * also estimates how long the uploads will still take, so that writers can spread the log's remaining room
 * over that time, and it accounts for the uploads' memory. It belongs to the owner thread.
 */
#pragma once

#include "base/fiber.h"

/* A zeroed struct is idle. */
struct pace {
	_Atomic uint64_t guest_work; /* any I/O thread adds pace_work_of its guests' requests */
	uint64_t urgent_until_ns;    /* until then, uploads do not yield */

	uint64_t sampled_ns, sampled_work; /* when guest_work was last sampled, and its value then */
	uint64_t busy_until_ns;		   /* until then, guests count as busy */
	uint64_t next_fill_ns;		   /* the end of the pause after the last fill */
	unsigned filling;		   /* packs that are being filled */
	/*
	 * The last turn of the loop in which the owner thread copied blocks for packs, and how many it
	 * copied.
	 */
	uint64_t copied_ns, copied_blocks;

	/* packs still to upload, and since when there have been any */
	uint64_t backlog_packs, backlog_since_ns;
	uint64_t pack_ns, last_pack_ns; /* the mean time between uploads' ends, and the last end */
	uint64_t samples;		/* the weight of that mean, in uploads */

	uint64_t memory_max_bytes; /* for packs' buffers; 0 for no bound */
	uint64_t queued_bytes;	   /* charged to packs that took a turn */
	uint64_t last_bytes;	   /* charged to builds' last packs, which took no turn */
};

/*
 * A request counts once, and once more for each 64 KiB, so that a few large requests also make a guest busy.
 */
static inline uint64_t pace_work_of(uint64_t bytes)
{
	return 1 + bytes / (64 * KIB);
}

/* Call it on a fiber. It does not wait. */
bool pace_are_guests_busy(struct pace *pace);
/* Lets uploads go at full speed for the next two seconds. */
void pace_hurry(struct pace *pace, uint64_t at_ns);

/* Waits until a pack may be filled. After a success, the caller must call pace_end_fill with *began_ns. */
int pace_begin_fill(struct pace *pace, uint64_t *began_ns, struct err *err);
void pace_end_fill(struct pace *pace, uint64_t began_ns);

void pace_add_backlog(struct pace *pace, uint64_t packs);
void pace_count_upload(struct pace *pace);
/* Takes packs off the backlog that will not be uploaded after all. */
void pace_drop_backlog(struct pace *pace, uint64_t packs);

/* An estimate of how long the backlog will take to upload. */
static inline uint64_t pace_backlog_ns(const struct pace *pace)
{
	return pace->backlog_packs * pace->pack_ns;
}

static inline uint64_t pace_memory_bytes(const struct pace *pace)
{
	return pace->queued_bytes + pace->last_bytes;
}

/*
 * Whether a pack that takes a turn fits. Such packs share three quarters of the memory. The first always
 * fits, so that uploads go on however small the budget is.
 */
static inline bool pace_fits_queued(const struct pace *pace, uint64_t bytes)
{
	return !pace->memory_max_bytes || !pace->queued_bytes ||
	       pace->queued_bytes + bytes <= pace->memory_max_bytes / 4 * 3;
}

/*
 * Whether a build's last pack fits. Last packs stay in memory until their build ends, so they have the other
 * quarter to themselves and cannot starve the packs that their builds wait for.
 */
static inline bool pace_fits_last(const struct pace *pace, uint64_t bytes)
{
	return !pace->memory_max_bytes || pace->last_bytes + bytes <= pace->memory_max_bytes / 4;
}
