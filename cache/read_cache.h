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

struct read_cache_block {
	struct block_addr addr;
	uint64_t sum;
};

struct read_cache;

/* The block's slot and checksum, or 0. A use counts towards keeping it. */
uint32_t read_cache_find(struct read_cache *read_cache, struct block_addr addr, bool use, uint64_t *sum);
void read_cache_use(struct read_cache *read_cache, uint32_t slot);
/* Prefetches for read_cache_find: first the one, and a little later the other. */
void read_cache_prefetch_chain(const struct read_cache *read_cache, struct block_addr addr);
void read_cache_prefetch_slot(const struct read_cache *read_cache, struct block_addr addr);
void read_cache_forget(struct read_cache *read_cache, struct block_addr addr);
/* For a block that nobody will ask for again. It stays if it is pinned. */
void read_cache_discard(struct read_cache *read_cache, struct block_addr addr);
void read_cache_adopt(struct read_cache *read_cache, const struct read_cache_block *block, uint32_t slot);
bool read_cache_takes_unaligned(const struct read_cache *read_cache);
/* Waits. data has the blocks in order, and is page-aligned unless it need not be. */
void read_cache_insert(struct read_cache *read_cache, const struct read_cache_block *blocks, size_t count,
		       uint8_t *data);
uint64_t read_cache_bytes(const struct read_cache *read_cache);
/* The memory that the index takes now, and the most that it takes for a cache of that size. */
uint64_t read_cache_index_bytes(const struct read_cache *read_cache);
uint64_t read_cache_index_bytes_max(uint64_t cache_bytes);

struct read_cache_waiter {
	void (*done)(struct read_cache_waiter *waiter);
	struct link link; /* unlink it to cancel */
};

/* Just after a start, a large cache has blocks that cannot be found yet. */
bool read_cache_is_loading(const struct read_cache *read_cache);
/* Only while it is loading. */
void read_cache_await_loaded(struct read_cache *read_cache, struct read_cache_waiter *waiter);
/* Waits. */
void read_cache_wait_loaded(struct read_cache *read_cache);

/*
 * A pinned block is evicted only when the log needs room and nothing else is left. A lasting pin survives
 * a restart. Returns whether the block is there.
 */
bool read_cache_pin(struct read_cache *read_cache, struct block_addr addr, bool lasting);
bool read_cache_is_pinned(struct read_cache *read_cache, struct block_addr addr);
uint64_t read_cache_pinned_bytes(const struct read_cache *read_cache);
/* The most that can be pinned beside a quiet log. */
uint64_t read_cache_pin_room_bytes(const struct read_cache *read_cache);
/* Whether pinned blocks will have to go if the log grows much more. */
bool read_cache_pins_are_crowded(const struct read_cache *read_cache);
/* The sweep waits, and ends every pin that has not been set again since the doubt. */
void read_cache_pins_begin_renewal(struct read_cache *read_cache);
void read_cache_pins_end_renewal(struct read_cache *read_cache);

/* For the cache's own files. */
struct read_cache *read_cache_new(struct disk *disk, struct meta *meta, struct space *space);
/* Waits. Begins to read the index, by which it takes or frees every segment that is not the log's. */
void read_cache_load(struct read_cache *read_cache, const bool *in_log, bool discard);
void read_cache_inherit(struct read_cache *read_cache, uint32_t place);
void read_cache_save(struct read_cache *read_cache);
