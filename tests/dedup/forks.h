/* A node with three forks of an empty volume, named a, b and c. */
#pragma once

#include "tests/dedup/disks.h"
#include "tests/promises/cluster.h"

#define DATA_BYTES (4 * MIB)
#define DISK_SIZE "32M"

struct forks {
	struct cluster *cluster;
	struct node *node;
};

struct forks forks_start(struct cluster *cluster, const char *const *options);
/* Writes the data and checkpoints it. Returns how many bytes the node uploaded meanwhile. */
uint64_t forks_store(const struct forks *forks, const char *volume, uint64_t offset, const uint8_t *data,
		     size_t len);

/*
 * Of DATA_BYTES that were written, next to nothing was uploaded, or all of it.
 */
#define assert_shared(uploaded) assert_in_range(uploaded, 0, DATA_BYTES / 20)
#define assert_uploaded(uploaded) assert_in_range(uploaded, DATA_BYTES, DATA_BYTES + DATA_BYTES / 10)
