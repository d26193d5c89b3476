/*
 * A delta maps blocks to the log entries that lie over a published map. It is a copy-on-write radix tree,
 * wholly in memory, so a write never waits for a page, and a copy of a delta costs one reference. Entries at
 * or below a layer's published sequence number are in its map already: lookups ignore them, and delta_trim
 * releases them.
 *
 * A subtree that is dropped or zeroed is freed a slice in each turn of the loop. Until then the log counts
 * its entries as live. Everything here belongs to the owner thread, and nothing waits. Only
 * delta_find may run on a queue thread, on the delta of a view.
 */
#pragma once

#include "base/grace.h"
#include "base/pool.h"
#include "cache/log.h"

/* What all of a node's deltas share. */
struct deltas {
	struct loop *loop;
	struct log *log;
	struct grace *grace;
	struct pool nodes, patches;
	/* Tree nodes that are in no delta, but have yet to release their children. */
	struct delta_node *dead;
	struct timer freer;
};

/* A zeroed delta is empty. */
struct delta {
	uintptr_t root;
	uint8_t height;
};

void deltas_init(struct deltas *deltas, struct loop *loop, struct log *log, struct grace *grace);
/* Includes the log entries that the deltas point at. */
uint64_t deltas_memory_bytes(const struct deltas *deltas);

/* Returns a copy, which shares the tree until either is written to. */
struct delta delta_share(const struct delta *delta);
void delta_drop(struct deltas *deltas, struct delta *delta);
/* Adds an entry, which must be newer than all in the delta. Takes over the caller's reference to it. */
void delta_apply(struct deltas *deltas, struct delta *delta, struct log_entry *entry);

/*
 * Looks up the first of the sectors that *sectors selects in a block. Returns its entry, or NULL if the
 * sector comes from the published map. *sectors shrinks to the run of sectors with the same answer. *span
 * receives the number of blocks, from this one on, with this answer in every sector, or 0 if this block's
 * sectors differ.
 */
struct log_entry *delta_find(const struct delta *delta, uint64_t published_seq, uint64_t block,
			     uint8_t *sectors, uint64_t *span);
/* The first block from this one on that has an unpublished entry, or UINT64_MAX. */
uint64_t delta_next(const struct delta *delta, uint64_t published_seq, uint64_t block);
/* How many blocks from this one on lie in a subtree that both share. */
uint64_t delta_shared_span(const struct delta *a, const struct delta *b, uint64_t block);

/*
 * Releases the entries up to published_seq. Returns false if *budget, a count of slots to look at, ran out
 * first. It changes shared tree nodes in place, so the entries must be published for every delta that has
 * them.
 */
bool delta_trim(struct deltas *deltas, struct delta *delta, uint64_t published_seq, size_t *budget);
