/*
 * Reads blocks that are in the kernel's page cache without waiting for the device. It is the part of the real
 * disk behind disk_peek, and belongs to that disk's thread.
 */
#pragma once

#include "base/busguard.h"
#include "cache/disk.h"

/* How to learn that a block is in memory. */
enum peek_method {
	PEEK_NEVER,
	PEEK_BY_NOWAIT,
	PEEK_BY_MINCORE,
};

struct peek {
	int fd;
	enum peek_method method;
	uint8_t *mapping; /* or NULL */
	struct busguard guard;
	const struct peek *first; /* the one that made the mapping, and has its guard */
	unsigned probing_reads;	  /* hits still needed before the mapping is trusted */
	unsigned unchecked_reads; /* counts towards the next check for major faults */
	uint64_t counted_ns;	  /* when that count last came round */
	long major_faults;
	_Alignas(64) uint8_t block[BLOCK_BYTES];
};

void peek_open(struct peek *peek, int fd, uint64_t size_bytes);
/* Sets up a peek for another thread. It shares the first's mapping, and so its page tables. */
void peek_share(struct peek *peek, const struct peek *first);
void peek_close(struct peek *peek);
const void *peek_hint(const struct peek *peek, uint64_t offset);
const void *peek_block(struct peek *peek, uint64_t offset);
