/*
 * Block pointers, by which a map names a block or a page in the store, and the keys of packs. A pointer has a
 * permanent address, which says which pack first held the item, and the place of the item's frame in that
 * pack. Compaction changes neither: see forward.h.
 */
#pragma once

#include "base/wire.h"
#include "cache/read_cache.h"

enum {
	/* The low bits of an address's number, which count the items of one pack. Part of the format. */
	PACK_INDEX_BITS = 12,
	PACK_ITEMS_MAX = 1 << PACK_INDEX_BITS,
	/* 64 KiB. A larger frame compresses better, but a read of one block fetches all of it. */
	FRAME_BLOCKS_MAX = 16,
	FRAME_BYTES_MAX = (1 << 24) - 1, /* what block_ptr.len can express */
};

/* With node 0 nothing is stored: number 0 is a hole, and number 1 a block that was lost to damage. */
struct block_ptr {
	struct block_addr addr;
	uint32_t offset;     /* of the frame in its pack */
	uint32_t len : 24;   /* of the frame as it is stored */
	uint32_t others : 4; /* how many other items share the frame */
	uint32_t sealed : 1; /* the frame is encrypted, so a reader must refuse a plain one */
};

#define PTR_HOLE ((struct block_ptr){ .len = 0 })
#define PTR_DAMAGED ((struct block_ptr){ .addr.number = 1 })

static inline bool ptr_is_stored(const struct block_ptr *ptr)
{
	return ptr->addr.node != 0;
}

static inline bool ptr_is_hole(const struct block_ptr *ptr)
{
	return ptr->addr.node == 0 && ptr->addr.number == 0;
}

static inline bool ptr_is_next_in_frame(const struct block_ptr *ptr, const struct block_ptr *before)
{
	return ptr->addr.number == before->addr.number + 1 && ptr->addr.node == before->addr.node &&
	       ptr->offset == before->offset && ptr->len == before->len && ptr->others == before->others &&
	       ptr->sealed == before->sealed;
}

struct pack_id {
	uint64_t node, counter;
};

static inline struct pack_id pack_of(struct block_addr addr)
{
	return (struct pack_id){ addr.node, addr.number >> PACK_INDEX_BITS };
}

static inline bool pack_equal(struct pack_id a, struct pack_id b)
{
	return a.node == b.node && a.counter == b.counter;
}

static inline struct block_addr pack_item(struct pack_id pack, size_t index)
{
	return (struct block_addr){ pack.node, pack.counter << PACK_INDEX_BITS | index };
}

static inline size_t addr_index(struct block_addr addr)
{
	return addr.number % PACK_ITEMS_MAX;
}

/* The block's bit in a 16-bit set of the blocks of one frame, whose addresses are consecutive. */
static inline uint16_t addr_bit(struct block_addr addr)
{
	return (uint16_t)(1U << addr.number % FRAME_BLOCKS_MAX);
}

uint64_t pack_hash(struct pack_id pack);

#define PACKS_PREFIX "packs/"
#define FORWARDS_PREFIX "moved/"

struct object_key {
	char text[48];
};

struct object_key pack_key(const char *prefix, struct pack_id pack);
bool pack_key_parse(const char *prefix, const char *key, struct pack_id *out);

/* A pointer is coded as its difference from the one before. For the first, pass a hole. */
void ptr_encode(struct buf *out, const struct block_ptr *ptr, const struct block_ptr *before);
struct block_ptr ptr_decode(struct reader *in, const struct block_ptr *before);
