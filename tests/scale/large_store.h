/*
 * Fills a directory store with more data than a test has the time to write. The heads, the maps and the
 * node's record are real. The packs of blocks are empty files of the right size, so no guest can read the
 * volumes, but gc never reads a pack that is wholly alive or wholly dead.
 */
#pragma once

#include "tests/promises/cluster.h"

enum {
	LARGE_STORE_DEAD_PACKS_PER_GIB = 2
};

/* Adds volumes of 1 GiB, and dead packs between theirs. Returns the stored bytes that are alive. */
uint64_t large_store_fill(const struct cluster *cluster, uint64_t gib);
