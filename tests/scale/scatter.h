/* A guest that visits blocks in a scattered order, so that no two neighbours on the disk are written
 * together. */
#pragma once

#include "tests/promises/cluster.h"

struct scatter {
	struct node *node;
	const char *socket;
	uint64_t count;		 /* of blocks; a power of two */
	uint64_t stride_bytes;	 /* it uses the last block of each */
	uint64_t seed;		 /* of the order */
	uint64_t peak_map_bytes; /* as the daemon reported it meanwhile */
};

/* Writes so many of them. Each has its own offset as contents. */
void scatter_write(struct scatter *scatter, uint64_t count);
/* Reads so many of them, and fails the test on a wrong one. */
void scatter_check(struct scatter *scatter, uint64_t count);
/* Waits for the next request of queue 0 to end, which must be a success. */
struct vhost_request *scatter_await(struct vhost_driver *driver);
