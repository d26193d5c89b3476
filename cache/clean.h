/*
 * The read cache: copies of published blocks, by permanent address, on the loop's thread.
 *
 * It promises nothing. A reader checks what it finds in a slot against the checksum given here, and
 * forgets the block if they differ; so slots need no pins, and a stale index after a crash is harmless.
 * Blocks that were just uploaded are not copied: they are adopted where they lie in the log, and the
 * log hands its segments over as it leaves them.
 */
#pragma once

#include "cache/meta.h"
#include "cache/space.h"

/* The node that wrote a block's first pack, and that pack's counter with the block's place in it. */
struct block_addr {
	uint64_t node;
	uint64_t number;
};

static inline bool addr_equal(struct block_addr a, struct block_addr b)
{
	return a.node == b.node && a.number == b.number;
}

struct clean_block {
	struct block_addr addr;
	uint64_t sum;
};

struct clean;

/* The block's slot and checksum, or 0. A use counts towards keeping it. */
uint32_t clean_find(struct clean *clean, struct block_addr addr, bool use, uint64_t *sum);
void clean_use(struct clean *clean, uint32_t slot);
/* Prefetches for clean_find: first the one, and a little later the other. */
void clean_foresee_chain(const struct clean *clean, struct block_addr addr);
void clean_foresee_slot(const struct clean *clean, struct block_addr addr);
void clean_forget(struct clean *clean, struct block_addr addr);
/* For a block that nobody will ask for again. It stays if it is pinned. */
void clean_discard(struct clean *clean, struct block_addr addr);
void clean_adopt(struct clean *clean, const struct clean_block *block, uint32_t slot);
bool clean_takes_unaligned(const struct clean *clean);
/* Waits. data has the blocks in order, and is page-aligned unless it need not be. */
void clean_insert(struct clean *clean, const struct clean_block *blocks, size_t count, uint8_t *data);
uint64_t clean_bytes(const struct clean *clean);
/* The memory that the index takes now, and the most that it takes for a cache of that size. */
uint64_t clean_index_bytes(const struct clean *clean);
uint64_t clean_index_bytes_max(uint64_t cache_bytes);

struct clean_waiter {
	void (*done)(struct clean_waiter *waiter);
	struct link link; /* unlink it to cancel */
};

/* Just after a start, a large cache has blocks that cannot be found yet. */
bool clean_is_loading(const struct clean *clean);
/* Only while it is loading. */
void clean_await_loaded(struct clean *clean, struct clean_waiter *waiter);
/* Waits. */
void clean_wait_loaded(struct clean *clean);

/*
 * A pinned block is evicted only when the log needs room and nothing else is left. A lasting pin survives
 * a restart. Returns whether the block is there.
 */
bool clean_pin(struct clean *clean, struct block_addr addr, bool lasting);
bool clean_is_pinned(struct clean *clean, struct block_addr addr);
uint64_t clean_pinned_bytes(const struct clean *clean);
/* The most that can be pinned beside a quiet log. */
uint64_t clean_pin_room_bytes(const struct clean *clean);
/* Whether pinned blocks will have to go if the log grows much more. */
bool clean_pins_are_crowded(const struct clean *clean);
/* The sweep waits, and ends every pin that has not been set again since the doubt. */
void clean_pins_doubt(struct clean *clean);
void clean_pins_sweep(struct clean *clean);

/* For the cache's own files. */
struct clean *clean_new(struct disk *disk, struct meta *meta, struct space *space);
/* Waits. Begins to read the index, by which it takes or frees every segment that is not the log's. */
void clean_load(struct clean *clean, const bool *in_log, bool discard);
void clean_inherit(struct clean *clean, uint32_t place);
void clean_save(struct clean *clean);
