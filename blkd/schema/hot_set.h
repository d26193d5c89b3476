/*
 * A hot set lists the blocks that a lineage reads at start-up. In the store it is a map of one leaf. The
 * leaf's first entry is the list. The others are bundles: large blobs with copies of scattered blocks, and of
 * the map pages above them, which one request can fetch. Copies keep their addresses, so a stale copy is
 * useless but never wrong.
 *
 * A hot set is only a hint. Heads protect it from the collector but GC roots do not, and a reader that cannot
 * load it does without.
 */
#pragma once

#include "blkd/schema/page.h"
#include "blkd/types.h"

enum {
	HOT_BUNDLES_MAX = (1 << LEAF_BITS) - 1, /* the entries of the leaf, less the one for the list */
	HOT_BLOCKS_MAX = 128 * 1024,		/* 512 MiB; bounds the memory of a decoded list */
	BUNDLE_BLOCKS_MAX = 1024,		/* 4 MiB, which leaves room for pages within BLOB_BYTES_MAX */
};

struct hot_entry {
	uint64_t block;
	struct block_addr addr; /* the block's address when the set was saved */
	uint32_t rank;		/* not stored: while saving, the order of first use */
	uint8_t age;		/* how many start-ups in a row have not read the block */
	uint8_t bundle;		/* the bundle with its copy, counted from 1; or 0 for none */
};

struct hot_bundle {
	struct block_ptr ptr;
	uint32_t blocks;
};

/* A zeroed set is empty. */
struct hot_set {
	VEC(struct hot_entry) entries; /* sorted by block */
	VEC(struct hot_bundle) bundles;
};

/*
 * Whether the set was predicted from the disk's files, and no whole start-up has been recorded yet. The
 * latest start-up always leaves some entries with the age 0, so a guess is a set without any.
 */
bool hot_set_is_guess(const struct hot_set *set);
void hot_set_free(struct hot_set *set);
#define AUTO_HOT_SET __attribute__((cleanup(hot_set_free)))

/* The list's stored form. Before decoding, set->bundles must have an item for each bundle. */
void hot_list_encode(struct buf *out, const struct hot_set *set);
bool hot_list_decode(struct reader in, struct hot_set *set);

/* A map page as a bundle carries it, still encoded. */
struct bundle_page {
	struct block_addr addr;
	int level;
	const uint8_t *bytes;
	size_t len;
};

/* Begins a bundle. Returns the space in out that the caller fills with the blocks before adding pages. */
uint8_t *bundle_put_blocks(struct buf *out, const struct block_ptr *ptrs, size_t count);
void bundle_put_page(struct buf *out, const struct page *page);
/* Fills in the blocks' addresses, and returns their data, or NULL if the bundle is malformed. */
const uint8_t *bundle_read_blocks(struct reader *in, struct read_cache_block blocks[BUNDLE_BLOCKS_MAX],
				  size_t *count);
/* Returns false at the end of the bundle, or if the rest is malformed. */
bool bundle_read_page(struct reader *in, struct bundle_page *out);
