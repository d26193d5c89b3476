/*
 * Keeps the files' data in one nameless scratch file, in the order it arrives, until the filesystem's layout
 * is known. Blocks of zeroes are left out, and become holes.
 */
#pragma once

#include "base/mem.h"
#include "base/wire.h"
#include "tools/blkctl/rootfs/quota.h"

/* Consecutive blocks of a file. */
struct block_run {
	uint32_t first, count;
};

/* One file's data. Its blocks lie one after another in the spool. A zeroed struct is empty. */
struct content {
	uint64_t spool_block, block_count;
	VEC(struct block_run) runs;
};

struct spool {
	struct quota *quota;
	int fd;
	uint64_t end_block;   /* includes the blocks in `unwritten` */
	struct buf unwritten; /* whole blocks */
	uint64_t live_blocks, peak_blocks;
	uint64_t released_blocks; /* spool_read has given the space of this many back */
	uint64_t digest;	  /* of all the data so far */
	/* The block that spool_write is filling. */
	uint8_t partial[ROOTFS_BLOCK_BYTES];
	uint64_t partial_index;
	bool has_partial;
};

int spool_open(struct spool *spool, struct quota *quota, struct err *err);
void spool_close(struct spool *spool);

/* Adds bytes to a file. Offsets must rise, and spool_end_file must be called before the next file begins. */
int spool_write(struct spool *spool, struct content *content, uint64_t offset_bytes, const void *data,
		size_t len, struct err *err);
int spool_end_file(struct spool *spool, struct content *content, struct err *err);
/* Gives back the space of a file that was removed, and empties `content`. */
void spool_drop(struct spool *spool, struct content *content);

/* Whether the data has ever been larger than the filesystem. From then on it is only counted, not kept. */
bool spool_has_overflowed(const struct spool *spool);
/* Reads blocks, and may give back the space of all that lie before them. So reads must go in order. */
int spool_read(struct spool *spool, uint64_t block, size_t count, void *out);
