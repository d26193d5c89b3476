/*
 * The blocks that one build would upload, and for each the block that seems to be the same: a donor's, or an
 * earlier one of the build. These matches go by checksums alone, until compare.h has checked them. The calls
 * that go through all blocks yield to the loop, and the others never wait.
 */
#pragma once

#include "blkd/layer/hints.h"
#include "blkd/layer/layer.h"
#include "blkd/map/update.h"

enum {
	DONORS_MAX = SANDBOX_PARTS_MAX + 16, /* the disks of a sandbox, and some siblings */
	MATCH_REPEAT = UINT8_MAX - 1,
	MATCH_NONE = UINT8_MAX
};
#define NO_BLOCK SIZE_MAX
#define MATCH_FROM_MAX ((UINT64_C(1) << 40) - 1)

struct match {
	uint64_t sum;	    /* 0 if the block takes no part */
	uint64_t from : 40; /* the donor's block number; for a repeat, the index of the earlier block */
	uint64_t donor : 8; /* an index in `donors`, MATCH_REPEAT or MATCH_NONE */
	uint64_t target : 16;
	uint32_t change; /* while the block matches a donor's, its change has that block's pointer */
};

struct matches {
	struct layers *layers;
	struct layer *const *targets;
	size_t target_count;
	struct map_change *changes;
	uint64_t lineage, scope; /* the lineage is 0 if the build shares nothing */
	VEC(struct match) blocks;
	struct layer *donors[DONORS_MAX]; /* published, and each with a reference; or NULL once released */
	size_t donor_count;

	/* Private. A hash table of the first block with each checksum, as its index plus one. */
	uint32_t *firsts;
	size_t mask;
	bool has_repeats;
	size_t next; /* the block after the one that was matched last */
};

struct samples {
	VEC(struct sample) list;
};

static inline struct map_change *match_change(const struct matches *matches, const struct match *match)
{
	return &matches->changes[match->change];
}

/* Makes the table that the three calls after it need, and lists the distinct samples among the blocks. */
void matches_index(struct matches *matches, struct samples *samples);
/* Whether the first block with this hints_hash has no match yet. */
bool matches_lack(const struct matches *matches, uint64_t hash);
/*
 * The block that a donor's block with this checksum would stand for, or NO_BLOCK. It prefers to extend a run.
 */
size_t matches_find(const struct matches *matches, uint64_t sum);
/* Matches each block that has no match with an earlier one, if it can. It then frees the table. */
void matches_add_repeats(struct matches *matches);

void matches_set(struct matches *matches, size_t index, size_t donor, const struct hint *hint);
void matches_clear(struct matches *matches, size_t index);
/*
 * Clears the matches that have few neighbours in the store, since a cold read would fetch a frame for each.
 */
void matches_drop_short_runs(struct matches *matches);
