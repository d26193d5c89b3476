/* Reads blocks that are in the kernel's page cache, on the I/O thread, without waiting for the device. */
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
	unsigned probing_reads; /* until the mapping is trusted again */
	unsigned unchecked_reads;
	long major_faults;
	uint64_t last_offset;
	_Alignas(64) uint8_t block[BLOCK_BYTES];
};

void peek_open(struct peek *peek, int fd, uint64_t size_bytes);
void peek_close(struct peek *peek);
void peek_prefetch(const struct peek *peek, uint64_t offset, size_t len);
const void *peek_block(struct peek *peek, uint64_t offset, uint64_t *sum);
/* Whether the mapping has turned into zeroes since the last peek_block. */
bool peek_has_failed(const struct peek *peek);
