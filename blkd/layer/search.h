/*
 * Finds donors for a build's blocks. A block is matched only with one that a donor's map has now, and the
 * build then holds a reference to that map, which protects it from the collector. Both calls may wait.
 */
#pragma once

#include "blkd/layer/matches.h"
#include "blkd/layer/patience.h"

/* Follows the hints that the samples lead to. */
void search_index(struct matches *matches, struct patience *patience, struct samples *samples);
/* Looks at the blocks that the last target's own donors have in the read cache. */
void search_read_cache(struct matches *matches, struct patience *patience);
