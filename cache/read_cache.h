/*
 * The read cache keeps local copies of published blocks, by their permanent address, in the segments that the
 * log does not use and on the cache devices. It belongs to the loop's thread, but any thread may find and use
 * a block. Another thread may miss a block that is cached, but never gets another block's checksum.
 *
 * It does not promise that a slot still holds its block. A reader checks the bytes against the checksum given
 * here, and forgets the block if they differ. So eviction never waits for readers, and a stale index after a
 * crash is harmless. Blocks that were just uploaded are not copied: the read cache adopts them where they lie
 * in the log, and inherits each segment when the log leaves it.
 */
#pragma once

#include "cache/devices.h"
#include "cache/meta.h"

/*
 * A block's permanent address: the node that first packed it, and that pack's counter with the block's index.
 */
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

struct read_cache_lookup {
	struct block_addr addr;
	uint64_t sum;  /* a result */
	uint32_t slot; /* a result; 0 if the block is not cached */
};

struct read_cache;

/* Returns the block's slot and sets *sum, or returns 0. With `use`, the hit counts against eviction. */
uint32_t read_cache_find(struct read_cache *read_cache, struct block_addr addr, bool use, uint64_t *sum);
void read_cache_use(struct read_cache *read_cache, uint32_t slot);
/* As read_cache_find with no use, for each lookup. It is faster, because the waits for memory overlap. */
void read_cache_find_many(struct read_cache *read_cache, struct read_cache_lookup *lookups, size_t count);
/* Drops a block whose slot turned out to hold other bytes, or that is to be evicted, even if it is pinned. */
void read_cache_forget(struct read_cache *read_cache, struct block_addr addr);
/* Reports that a slot could not be read. A cache device that keeps failing is put out of use. */
void read_cache_count_error(struct read_cache *read_cache, uint32_t slot, int rc);
/* Drops a block that nobody will ask for again, unless it is pinned. A segment that this empties is freed. */
void read_cache_discard(struct read_cache *read_cache, struct block_addr addr);
/*
 * Records that the slots from this one on hold the blocks. Any other copy of a block is dropped, and its pin
 * carries over. Blocks with consecutive addresses take a quarter of the memory if they come in one call.
 */
void read_cache_adopt(struct read_cache *read_cache, const struct read_cache_block *blocks, size_t count,
		      uint32_t slot);
/* Whether read_cache_insert accepts data that is not page-aligned. */
bool read_cache_takes_unaligned(const struct read_cache *read_cache);
/*
 * Writes the blocks that are not cached yet; data has all of them in order. It waits for the disk and for
 * eviction, and leaves blocks out if no room can be made.
 */
void read_cache_insert(struct read_cache *read_cache, const struct read_cache_block *blocks, size_t count,
		       uint8_t *data);
/* The same for data that lies in several buffers, each of whole blocks, so that one write takes them all. */
void read_cache_insert_from(struct read_cache *read_cache, const struct read_cache_block *blocks,
			    size_t count, const struct iovec *buffers);
uint64_t read_cache_bytes(const struct read_cache *read_cache);
/* The memory that the index takes now, and the most that it takes for a cache of that size. */
uint64_t read_cache_index_bytes(const struct read_cache *read_cache);
uint64_t read_cache_index_bytes_max(uint64_t cache_bytes);

struct read_cache_waiter {
	void (*done)(struct read_cache_waiter *waiter);
	struct link link; /* unlink it to cancel */
	uint32_t bucket;  /* private */
};

/*
 * Just after a start, a large cache is still loading its index, and some of its blocks cannot be found yet.
 */
bool read_cache_is_loading(const struct read_cache *read_cache);
/* Calls waiter->done when the index is whole. Use it only while the index is loading. */
void read_cache_await_loaded(struct read_cache *read_cache, struct read_cache_waiter *waiter);
/* Waits until the index is whole. */
void read_cache_wait_loaded(struct read_cache *read_cache);
/* Whether a miss for this address should wait, because its part of the index has yet to be loaded. */
bool read_cache_may_have(const struct read_cache *read_cache, struct block_addr addr);
/* Has that part loaded first, and calls waiter->done when read_cache_may_have has become false. */
void read_cache_ask(struct read_cache *read_cache, struct block_addr addr, struct read_cache_waiter *waiter);
/* The same for a fiber, which waits if it has to. */
void read_cache_wait_for(struct read_cache *read_cache, struct block_addr addr);
/*
 * Whether the wait for an address may end too early, to spare a guest. Others should wait for the whole
 * index.
 */
bool read_cache_is_loading_blindly(const struct read_cache *read_cache);

/*
 * Pins the block, and returns whether it is cached. A pinned block is evicted only when the log needs room
 * and nothing else is left. A lasting pin survives a restart.
 */
bool read_cache_pin(struct read_cache *read_cache, struct block_addr addr, bool lasting);
bool read_cache_is_pinned(struct read_cache *read_cache, struct block_addr addr);
uint64_t read_cache_pinned_bytes(const struct read_cache *read_cache);
/* The pinned blocks for which the devices have no room, and which so take room from the log. */
uint64_t read_cache_pinned_file_bytes(const struct read_cache *read_cache);
/* The most that can be pinned while the log is at its smallest. */
uint64_t read_cache_pin_room_bytes(const struct read_cache *read_cache);
/* Whether pinned blocks will have to go if the log grows much more. */
bool read_cache_pins_are_crowded(const struct read_cache *read_cache);
/*
 * Pins are not counted, so the way to remove some is to renew the others: begin a renewal, pin every block
 * that should stay pinned, and end the renewal. Ending it unpins all other blocks, and may wait.
 */
void read_cache_pins_begin_renewal(struct read_cache *read_cache);
void read_cache_pins_end_renewal(struct read_cache *read_cache);

/* The rest is only for the files of cache/. */
struct read_cache *read_cache_new(struct disk *disk, struct meta *meta, struct space *space,
				  struct devices *devices);
/*
 * Reads the saved index, or deletes the cache file's part if `discard` is set, and takes or frees each
 * segment that is not the log's. It waits for the first part, and loads the rest in the background.
 */
void read_cache_load(struct read_cache *read_cache, const bool *in_log, bool discard);
/* Takes over a segment that the log has left. The segment is freed if none of its blocks were adopted. */
void read_cache_inherit(struct read_cache *read_cache, uint32_t place);
/* Hands all unsaved changes of the index to RocksDB. */
void read_cache_save(struct read_cache *read_cache);
