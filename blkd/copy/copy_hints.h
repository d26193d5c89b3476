/*
 * Hints in RocksDB of where copies have put the source's blocks. A hint only says which leaf of which replica
 * to look at, and that leaf's origin decides. So a hint may be lost, stale or about another store, and costs
 * nothing but a look or a block that is sent twice. Everything here belongs to the owner thread.
 */
#pragma once

#include "blkd/schema/block_ptr.h"
#include "cache/meta.h"
#include "client/names.h"

/* One leaf that has some blocks of a group, which is FRAME_BLOCKS_MAX consecutive addresses. */
struct copy_hint {
	char volume[NAME_SIZE];
	uint64_t part, taken_unix_ns; /* as in a struct version */
	uint64_t leaf;		      /* its first block, divided by the entries of a leaf */
	uint16_t blocks;	      /* the addr_bit of each */
};

/* The owner sets the first two fields. */
struct copy_hints {
	struct meta *meta;
	uint64_t disk_budget; /* RocksDB keeps between one and two times this many bytes of hints */
	uint64_t generation, generation_bytes;
};

static inline bool addr_same_group(struct block_addr a, struct block_addr b)
{
	return a.node == b.node && a.number / FRAME_BLOCKS_MAX == b.number / FRAME_BLOCKS_MAX;
}

/* Waits while it sets lists[i] to the hints for the group of addrs[i], the latest first. */
void copy_hints_get(struct copy_hints *hints, const struct block_addr *addrs, struct buf *lists,
		    size_t count);
/* Stores `fresh` as the group's list, followed by as many of the older hints as are worth keeping. */
void copy_hints_put(struct copy_hints *hints, struct block_addr addr, struct buf *fresh,
		    const struct buf *older);
/* Call copy_hints_get before a series of puts, and this after it. */
void copy_hints_end_puts(struct copy_hints *hints);

void copy_hint_encode(struct buf *list, const struct copy_hint *hint);
/* Returns false at the end of the list. */
bool copy_hint_next(struct reader *list, struct copy_hint *out);
