/* Long seeded stories that a real daemon goes through: short in `make test`, longer in the soaks. */
#pragma once

#include "tests/rig/node.h"

/* Random I/O on a disk of four times the cache, through restarts and kills, and last a move to a new node. */
void history_of_restarts(struct node_spec spec, uint64_t seed, unsigned rounds);
/* Random I/O with the data directory on a filesystem whose power is cut, also during recovery. */
void history_of_power_cuts(const char *const *options, uint64_t seed, unsigned cuts);
