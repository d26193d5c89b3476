/*
 * A delta maps blocks to the log entries that lie over a published map. It is a copy-on-write radix
 * tree, wholly in memory, so a write never waits for a page and a copy costs one reference. Entries at
 * or below a floor have been published: lookups ignore them, and trimming lets them go.
 *
 * A subtree that is dropped or zeroed is freed a slice in each turn of the loop. Until then its entries
 * count as living, as do those that a reader holds.
 */
#pragma once

#include "base/pool.h"
#include "cache/log.h"

/* What all of a node's deltas share. */
struct deltas {
	struct loop *loop;
	struct log *log;
	struct pool nodes, patches;
	struct delta_node *dead; /* nodes that no delta has, but that still hold what is below them */
	struct timer freer;
};

/* Zero is empty. */
struct delta {
	uintptr_t root;
	uint8_t height;
};

void deltas_init(struct deltas *deltas, struct loop *loop, struct log *log);
/* With the entries that they point at. */
uint64_t deltas_memory_bytes(const struct deltas *deltas);

struct delta delta_share(const struct delta *delta);
void delta_drop(struct deltas *deltas, struct delta *delta);
/* The entry is newer than all in the delta. Takes over the caller's reference. */
void delta_apply(struct deltas *deltas, struct delta *delta, struct log_entry *entry);

/*
 * The entry for the first of the wanted sectors of a block, or NULL if that shows the map below.
 * *sectors shrinks to the run with the same answer. *span receives the blocks, from this one on, that
 * have this answer in every sector; 0 if this block's sectors differ.
 */
struct log_entry *delta_find(const struct delta *delta, uint64_t published_seq, uint64_t block,
			     uint8_t *sectors, uint64_t *span);
/* The first block from this one on that has an entry, or UINT64_MAX. */
uint64_t delta_next(const struct delta *delta, uint64_t published_seq, uint64_t block);
/* How many blocks from this one on lie in a subtree that both share. */
uint64_t delta_shared_span(const struct delta *a, const struct delta *b, uint64_t block);

/*
 * Returns false if the budget of entries ran out first. It changes shared nodes in place, so the
 * entries must have been published for every delta that has them.
 */
bool delta_trim(struct deltas *deltas, struct delta *delta, uint64_t published_seq, size_t *budget);
