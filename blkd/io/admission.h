/*
 * Decides whether a volume may append more to the log now. It shares the log and the deltas' memory among
 * volumes, and slows a volume down before it would run out, so that its guest sees no long stall.
 */
#pragma once

#include "blkd/io/io.h"

/* If the answer is no, it has started whatever will make room, and the caller asks again a little later. */
bool admission_allows(struct io *io, struct volume *volume, uint64_t len);
