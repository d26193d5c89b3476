/* How maps name what is in the store: a permanent address, and a hint of where its frame lies. */
#pragma once

#include "base/wire.h"
#include "cache/read_cache.h"

enum {
	PACK_INDEX_BITS = 12,
	PACK_ITEMS_MAX = 1 << PACK_INDEX_BITS,
	FRAME_BLOCKS_MAX = 16,
	FRAME_BYTES_MAX = (1 << 24) - 1,
};

/* With node 0 it is a hole, or if the number is 1, a block that was lost. */
struct block_ptr {
	struct block_addr addr;
	uint32_t offset;
	uint32_t len : 24;
	uint32_t others : 4; /* in the same frame */
	uint32_t sealed : 1;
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

/* Tells the blocks of one frame apart, in a set of 16 bits. */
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

/* Each is coded against the one before, which starts as a hole. */
void ptr_encode(struct buf *out, const struct block_ptr *ptr, const struct block_ptr *before);
struct block_ptr ptr_decode(struct reader *in, const struct block_ptr *before);
