/*
 * Deduplication of one build: a block that the store has already is not uploaded, and the new map points at
 * the stored one. docs/deduplication.md explains why the collector cannot delete such a block. build.c makes
 * the calls in the order in which they are listed, on the build's fiber.
 */
#pragma once

#include "blkd/layer/matches.h"
#include "blkd/layer/patience.h"

struct dedup {
	struct matches matches;
	bool is_early; /* the map that it starts from is not known yet */
	struct announcement *announcement;
	uint64_t shared_blocks;
	VEC(struct layer *) gc_roots; /* for the new maps, until the targets have them */
};

void dedup_init(struct layers *layers, struct meta *meta, const struct donor_source *source);

/* The struct is zeroed, and may stay so: every later call then does nothing. The targets have one lineage. */
void dedup_begin(struct dedup *dedup, struct layers *layers, struct layer *const *targets, size_t count,
		 bool is_early);
/* Adds the build's next upload. `entry` has all of its block, or is NULL. */
void dedup_add(struct dedup *dedup, uint32_t change, uint16_t target, const struct log_entry *entry);
/* Decides which blocks are shared, and puts donors' pointers in their changes. It waits, but cannot fail. */
void dedup_match(struct dedup *dedup, struct map_change *changes);

/* `upload` counts the calls of dedup_add. */
static inline bool dedup_is_shared(const struct dedup *dedup, size_t upload)
{
	return dedup->shared_blocks && dedup->matches.blocks.items[upload].donor != MATCH_NONE;
}

/*
 * Once all other blocks have their pointers, gives each repeat that of its earlier block. It yields. Returns
 * false if an earlier block was lost to damage. The build must then start over without deduplication.
 */
bool dedup_fill_repeats(struct dedup *dedup);
/*
 * Once the new maps are in the store, waits until they no longer need the donors to protect them. If it
 * returns false, the build must start over without deduplication.
 */
bool dedup_protect(struct dedup *dedup, const struct map_root *roots);
/*
 * Saves hints if the targets were published, and releases all but matches.blocks, which the caller frees. It
 * yields.
 */
void dedup_end(struct dedup *dedup, bool is_published);
