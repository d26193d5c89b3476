/*
 * The read cache's table from a block's address to its slot and checksum. It belongs to the loop's thread,
 * but any thread may find, prefetch and count uses, with no lock. Another thread may miss a block that is
 * there, or find one that has just been removed. It never gets the checksum of another block.
 */
#pragma once

#include "cache/read_cache.h"

/* A slot's state. The table sets the first two flags, and the read cache the others. */
enum {
	SLOT_VALID = 0x80,
	SLOT_TAKEN = 0x40, /* it holds a block or has held one; block_table_vacate makes it fit for another */
	SLOT_PINNED = 0x20,
	SLOT_PIN_LASTING = 0x10,
	SLOT_PIN_RENEWED = 0x08, /* see read_cache_pin.c */
	SLOT_PIN = SLOT_PINNED | SLOT_PIN_LASTING | SLOT_PIN_RENEWED,
	SLOT_USES = 0x03 /* a count of two bits, as in S3-FIFO */
};

struct block_table;

struct block_table *block_table_new(struct loop *loop, uint32_t places, uint32_t segment_blocks);
/* The memory that the table takes now, and the most that it can take: when no two blocks are neighbours. */
uint64_t block_table_bytes(const struct block_table *table);
uint64_t block_table_bytes_max(uint64_t places, uint32_t segment_blocks);

/* Returns the block's slot and sets *sum, or returns 0. */
uint32_t block_table_find(const struct block_table *table, struct block_addr addr, uint64_t *sum);
void block_table_find_many(const struct block_table *table, struct read_cache_lookup *lookups, size_t count);
/* A hint that the block will soon be added with no neighbour. */
void block_table_prefetch_single(const struct block_table *table, struct block_addr addr);
void block_table_use(struct block_table *table, uint32_t slot);

uint8_t block_table_state(const struct block_table *table, uint32_t slot);
/* Replaces the bits of the state that are in the mask. A use that another thread counts meanwhile is lost. */
void block_table_set_state(struct block_table *table, uint32_t slot, uint8_t mask, uint8_t bits);

/*
 * Adds blocks with consecutive addresses, none of which is in the table. They lie in one segment, from this
 * slot on, and none of those slots is taken.
 */
void block_table_add(struct block_table *table, const struct read_cache_block *blocks, uint32_t count,
		     uint32_t slot);
/* The block must be in the table. Its slot stays taken. */
void block_table_remove(struct block_table *table, struct block_addr addr);
/* Removes a segment's blocks, and leaves none of its slots taken. */
void block_table_clear(struct block_table *table, uint32_t place);
/* Sets out[i] for each slot i of the segment that is taken. */
void block_table_list(const struct block_table *table, uint32_t place, struct read_cache_block *out);

/* These two search the segment, so they are for rare cases. The slot must be taken. */
struct block_addr block_table_addr_at(const struct block_table *table, uint32_t slot);
/* The slot's block must have been removed. */
void block_table_vacate(struct block_table *table, uint32_t slot);
