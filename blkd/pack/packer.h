/* Writes packs, on fibers: frames are encoded on a background worker, and the pack is uploaded whole. */
#pragma once

#include "blkd/schema/frame.h"
#include "objstore/bucket.h"

/* What all of a node's packers share. */
struct packs {
	struct bucket *bucket;
	const struct keyring *keyring;
	uint64_t node_id;
	uint64_t next_counter;
	uint64_t counter_limit; /* the store has reserved the counters below it for this run of the daemon */
	uint32_t pack_blocks, frame_blocks;
	struct list leases; /* oldest first */
};

/* While it is held, the node's watermark protects every pack made since it was taken. */
struct pack_lease {
	struct link link;
	uint64_t lowest_counter;
};

void pack_lease_take(struct packs *packs, struct pack_lease *lease);
void pack_lease_end(struct pack_lease *lease);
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

/* Whether the pack should be uploaded before more is added. A quarter of PACK_ITEMS_MAX always fits. */
bool packer_is_full(const struct packer *packer);
/* The address of a new item in the open pack. */
struct block_addr packer_next_addr(struct packer *packer);
/* Waits. refs[i] receives where frames[i] lies, with the address of the pack's item 0. */
int packer_add_frames(struct packer *packer, const struct frame *frames, size_t count, struct block_ptr *ptrs,
		      struct err *err);
/* Adds an encoded frame as it is. */
struct block_ptr packer_copy_frame(struct packer *packer, const struct block_ptr *from, const uint8_t *bytes);
/* Waits. Gives each block a new address, and yields its ref. */
int packer_add_blocks(struct packer *packer, uint8_t *data, size_t count, struct block_ptr *ptrs,
		      struct err *err);
/* Waits. Uploads the open pack, if any; the packer can then start another. */
int packer_upload(struct packer *packer, struct err *err);
void packer_free(struct packer *packer);
