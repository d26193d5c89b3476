/*
 * Writes packs. A packer gathers frames, which a background worker encodes, and uploads them as one object.
 * Everything here belongs to the owner thread, and each packer to one fiber.
 */
#pragma once

#include "blkd/schema/frame.h"
#include "objstore/bucket.h"

/* What all of a node's packers share. */
struct packs {
	struct bucket *bucket;
	const struct keyring *keyring;
	uint64_t node_id;
	uint64_t next_counter;
	uint64_t counter_limit; /* the node's record reserves the counters below this for this daemon */
	uint32_t pack_blocks, frame_blocks; /* the sizes to aim for */
	struct list leases;		    /* oldest first */
};

/*
 * A new pack is in no head yet, so only the node's watermark keeps the collector from deleting it. While a
 * lease lasts, the watermark stays at or below every pack that was made since the lease was taken.
 */
struct pack_lease {
	struct link link;
	uint64_t lowest_counter;
};

void pack_lease_take(struct packs *packs, struct pack_lease *lease);
void pack_lease_end(struct pack_lease *lease);
/* The lowest pack counter that the collector must still spare. */
uint64_t packs_watermark(const struct packs *packs);

struct packer {
	struct packs *packs;
	uint64_t key_id;
	struct pack_id id; /* counter 0 while no pack is open */
	size_t items;
	struct buf bytes;
};

static inline struct packer packer_of(struct packs *packs, uint64_t key_id)
{
	return (struct packer){ .packs = packs, .key_id = key_id };
}

/* Whether to upload the pack before adding more. If not, another quarter of PACK_ITEMS_MAX items fits. */
bool packer_is_full(const struct packer *packer);
/* Allocates an address in the open pack, and opens one if there is none. The caller must have a lease. */
struct block_addr packer_next_addr(struct packer *packer);
/*
 * Waits while a worker encodes the frames. ptrs[i] receives the place of frames[i], but with the address of
 * the pack's item 0, which the caller replaces.
 */
int packer_add_frames(struct packer *packer, const struct frame *frames, size_t count, struct block_ptr *ptrs,
		      struct err *err);
/* Adds a frame that is already encoded, and returns its new place. */
struct block_ptr packer_copy_frame(struct packer *packer, const struct block_ptr *from, const uint8_t *bytes);
/* Gives each block a new address, and waits while they are encoded. ptrs[i] receives block i's pointer. */
int packer_add_blocks(struct packer *packer, uint8_t *data, size_t count, struct block_ptr *ptrs,
		      struct err *err);
/* Waits while it uploads the open pack, if there is one. The packer can then start another. */
int packer_upload(struct packer *packer, struct err *err);
/* Discards whatever has not been uploaded. */
void packer_free(struct packer *packer);
