/* A guest that uses blocks in a scattered order, so that no two adjacent blocks are written together. */
#pragma once

#include "tests/promises/cluster.h"

struct scatter {
	struct node *node;
	const char *socket;
	uint64_t count;		 /* of blocks; a power of two */
	uint64_t stride_bytes;	 /* it uses the last block of each stride */
	uint64_t seed;		 /* of the order */
	uint64_t peak_map_bytes; /* the most that the daemon reported during the requests */
};

/* Writes the first `count` blocks in that order. Each block contains its own offset. */
void scatter_write(struct scatter *scatter, uint64_t count);
/* Reads the first `count` blocks in that order, and fails the test if any is wrong. */
void scatter_check(struct scatter *scatter, uint64_t count);
/* Waits for the next request of queue 0 to complete, which must succeed. */
struct vhost_request *scatter_await(struct vhost_driver *driver);
