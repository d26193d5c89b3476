/*
 * The index of deduplication. A hint says that a volume once had a block with some checksum at some place.
 * Nothing more is promised: the volume may be gone, the block collected, and the checksum forged.
 *
 * The index is sparse. Hints are kept in lists, each of about one pack's blocks, and only a sample of the
 * checksums has a key that leads to its list. The sample is chosen by content, so two runs of equal data have
 * the same samples wherever they lie. Everything here belongs to the owner thread.
 */
#pragma once

#include "base/table.h"
#include "blkd/schema/block_ptr.h"
#include "client/names.h"

struct hint {
	uint64_t sum, block;
	struct block_ptr ptr;
	bool is_shared; /* the volume did not upload the block itself; not kept in a list */
};

struct hint_list {
	char volume[NAME_SIZE]; /* may be empty */
	VEC(struct hint) hints;
};

struct hints {
	struct meta *meta;
	uint32_t list_count, next_list; /* lists are numbered from 1, and reused in a ring */
	uint32_t sample_every;
};

void hints_init(struct hints *hints, struct loop *loop, struct meta *meta, uint64_t cache_bytes,
		uint32_t pack_blocks);

/* A scope is a lineage and an encryption key. Hints are found only in the scope that they were saved in. */
static inline uint64_t hints_scope(uint64_t lineage, uint64_t key_id)
{
	return hash_u64(hash_u64(lineage) + key_id);
}

/* A guest does not know its scope, so it cannot choose this value by choosing a checksum. */
static inline uint64_t hints_hash(uint64_t scope, uint64_t sum)
{
	return hash_u64(scope ^ sum);
}

static inline bool hints_is_sample(const struct hints *hints, uint64_t hash)
{
	return (hash >> 48 & (hints->sample_every - 1)) == 0;
}

/* Saves the list in place of the oldest, unless it has no sample. It never waits. */
void hints_save(struct hints *hints, uint64_t scope, const struct hint_list *list);

/* A sample leads to two lists, since the volume of either may be gone. */
enum hint_kind {
	HINT_UPLOADED, /* of the last volume that uploaded the block */
	HINT_SHARED,   /* of the last volume that shared it */
	HINT_KINDS
};

struct sample {
	uint64_t hash;
	uint32_t lists[HINT_KINDS]; /* the result; 0 for none */
};

/* These two wait for RocksDB. A list that is absent, malformed or of another scope comes back empty. */
void hints_find(const struct hints *hints, struct sample *samples, size_t count);
void hints_load(const struct hints *hints, uint64_t scope, uint32_t number, struct hint_list *out);
