/*
 * Histories: long runs of seeded I/O and crashes on a real daemon. `make test` runs short ones, and
 * long_histories.c longer ones.
 */
#pragma once

#include "tests/rig/node.h"

/* Random I/O on a disk four times the size of the cache, through restarts and kills, ending on a new node. */
void history_of_restarts(struct node_spec spec, uint64_t seed, unsigned repeats);
/* Random I/O with the data directory on a filesystem whose power is cut, also during recovery. */
void history_of_power_cuts(const char *const *options, uint64_t seed, unsigned cuts);
