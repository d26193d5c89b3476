/*
 * A reference copy of a disk. For each 4 KiB block it has the number of the write that the block holds, or 0
 * for zeroes.
 */
#pragma once

#include "tests/rig/node.h"

#define REPLICA_BLOCK (4 * KIB)
/*
 * Every written block starts with this text. The rest does not compress, so a block can be found in a file.
 */
#define REPLICA_MARK "a guest's secret"

struct replica {
	uint64_t size_bytes;
	uint32_t *versions;
};

/* Replicas are not freed before exit. */
struct replica *replica_new(uint64_t size_bytes);
struct replica *replica_copy(const struct replica *replica);

void replica_fill(uint8_t *out, uint64_t block, uint32_t version);
/*
 * Returns the number of the write. Fails the test unless the data is zeroes, or a whole write to this very
 * block.
 */
uint32_t replica_version_in(const uint8_t *data, uint64_t block);
/* Fails the test unless `blkctl export` yields exactly the replica. */
void replica_check_export(const struct replica *replica, struct node *node, const char *ref);
/* The offset at which the file has the block's current contents, or -1. */
int64_t replica_find(const struct replica *replica, uint64_t offset_bytes, const char *path);
