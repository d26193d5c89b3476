/*
 * Replays an ext3 or ext4 journal (jbd2) without writing anything. The result says which blocks of the
 * filesystem have a newer copy in the journal. The copies themselves are read only when they are needed.
 */
#pragma once

#include "base/err.h"
#include "base/mem.h"

/* Blocks are numbered from the start of the journal, and are always below block_count. */
struct journal_source {
	uint32_t block_bytes; /* at least 1024 */
	uint32_t block_count;
	void (*read)(void *arg, uint32_t block, uint8_t *out);
	/* Says that a block will probably be read soon. */
	void (*want)(void *arg, uint32_t block);
	void *arg;
};

struct journal_copy {
	uint64_t fs_block;
	uint32_t journal_block;
	uint32_t order; /* in the log */
	uint32_t sequence, checksum;
	bool is_escaped; /* its first bytes were the journal's magic number, and are stored as zeroes */
	bool is_revoke;
};

/* A zeroed journal has no copies. */
struct journal {
	struct journal_source source;
	uint32_t checksum_seed, checksum_mask; /* the mask is 0 if copies have no checksums */
	VEC(struct journal_copy) copies;       /* the newest for each block, in order of fs_block */
	bool has_fast_commits;		       /* these are newer still, and are not replayed */
};

/* Free journal->copies.items afterwards, even after an error. */
int journal_replay(const struct journal_source *source, struct journal *journal, struct err *err);
/* Returns the first copy of this block or of a later one, or NULL. */
const struct journal_copy *journal_find(const struct journal *journal, uint64_t fs_block);
/* Reads a copy. Returns whether it matches its checksum. */
bool journal_read(const struct journal *journal, const struct journal_copy *copy, uint8_t *out);
