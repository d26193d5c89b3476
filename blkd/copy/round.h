/*
 * A round is one try at bringing one replica up to date. This header is for the files of this folder. Every
 * call with an err may wait.
 */
#pragma once

#include "blkd/copy/copier.h"
#include "blkd/copy/replica_head.h"
#include "blkd/schema/snapshot.h"

/* One state of a disk in the other store: a volume, a snapshot or a part of a sandbox snapshot. */
struct version {
	struct map_root root, hot;
	uint64_t part; /* the sum of the name of the part, such as "memory"; or 0 */
	uint64_t taken_unix_ns;
	uint64_t name_sum; /* of a snapshot; or 0 */
};

struct versions {
	VEC(struct version) list;
};

enum {
	/* Each base costs a read for each changed page, and after the first few they rarely add anything. */
	BASES_MAX = 12
};

/* Protected versions that are likely to have much of the one that is being copied, at the same places. */
struct bases {
	struct version list[BASES_MAX];
	size_t count;
};

struct round {
	struct link link;
	struct copier *copier;
	const char *name;
	uint64_t name_sum;
	struct head source;
	struct replica_head replica;
	struct copy_record *record;
	struct record_use use;
	struct packer packer;	/* for pages */
	uint64_t unsaved_bytes; /* sent since the record last named the unfinished maps */
	struct versions copied; /* in this round, oldest first */
	struct list lenders;
	size_t lender_count;
	struct lock opening_lender;
};

/* frames.c: reading the source's frames, and writing their copies. */

/* Appends a blob of the source's to out, and yields the key that its copy is to have. */
int round_fetch_blob(struct round *round, const struct block_ptr *ptr, struct buf *out, uint64_t *key_id,
		     struct err *err);
/* The same for a page, which the caller frees. */
int round_fetch_page(struct round *round, const struct block_ptr *ptr, int level, struct page **out,
		     uint64_t *key_id, struct err *err);
/* Adds the first len bytes as a blob, with the rest as its note. */
int round_add_blob(struct packer *packer, const struct buf *bytes, size_t len, uint64_t key_id,
		   struct block_ptr *out, struct err *err);
/* Adds a page to the round's packer, and takes ownership of it and of `source`, which may be NULL. */
int round_add_page(struct round *round, struct page *page, struct page *source, uint64_t key_id,
		   struct block_ptr *out, struct err *err);
int round_upload(struct round *round, struct packer *packer, struct err *err);
/*
 * Uploads the round's pages, and keeps the map from being sent again after a kill. `source` is the address of
 * the source's root if the map is whole, and zero if not.
 */
int round_keep(struct round *round, const struct map_root *root, struct block_addr source, struct err *err);

struct block_copy {
	const struct block_ptr *from;
	struct block_ptr *to;
};

/* Sends blocks, which must differ and be in the order of their addresses, and sets each one's `to`. */
int round_send_blocks(struct round *round, const struct block_copy *blocks, size_t count, struct err *err);

/* lenders.c: the maps in the other store that a round may take blocks and pages from. */

/* Protects the round's own replica. -ESTALE if that has changed since it was read. */
int lenders_begin(struct round *round, struct err *err);
void lenders_end(struct round *round);
/* Does nothing if the version is empty or there already, or if there is no room. */
void bases_add(struct bases *bases, struct version version);
/* Chooses the bases for a snapshot of the source's; or for its volume, if snapshot is NULL. */
int bases_choose(struct round *round, const struct snapshot *snapshot, struct bases *out, struct err *err);
/* Adds the versions that may still have what the hint speaks of. */
int bases_add_hinted(struct round *round, const struct copy_hint *hint, struct bases *out, struct err *err);
/* Finds a whole copy of the source's map or hot set among the unfinished maps. */
bool find_unfinished(const struct round *round, const struct map_root *source, struct map_root *out);
struct version version_of(const struct snapshot *snapshot, bool is_sandbox);

/* blocks.c */

/* A block of the source's that a leaf of the version has, and that its bases lack at that place. */
struct wanted_block {
	struct block_copy copy;
	uint64_t leaf; /* as in a hint */
};

/*
 * Finds each block elsewhere in the other store, or else sends it, and sets its `to`. `partial` is as much of
 * the version's map as has been copied. A version that has some of the blocks at the same places is added to
 * the bases. The array is reordered.
 */
int blocks_copy(struct round *round, const struct version *version, const struct map_root *partial,
		struct bases *bases, struct wanted_block *blocks, size_t count, struct err *err);

/* Each of these is in the file of its name. They take the source's roots in *version or *index. */

/* Replaces version->root by its copy. It may add to the bases. */
int map_copy(struct round *round, struct version *version, struct bases *bases, struct err *err);
/* Replaces version->hot by a hot set for the copied map; or by none, if the source's cannot be read. */
int hot_copy(struct round *round, struct version *version, const struct bases *bases, struct err *err);
/* Copies the snapshots that the replica lacks, and replaces *index by the index of all their copies. */
int index_copy(struct round *round, struct map_root *index, struct err *err);
/* Copies the map and the hot set. It is in round.c. */
int version_copy(struct round *round, const struct snapshot *snapshot, struct version *version,
		 struct err *err);
