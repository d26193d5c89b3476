/*
 * A checkpoint ends with one pack that has its last blocks, its changed pages and the map's root. Fetching
 * that pack whole takes one round trip, where a read would take one for each level of the map and one for the
 * block.
 */
#pragma once

#include "blkd/hot/prefetch.h"

/* Caches what the root's pack holds. It waits only briefly for the store, and ignores every failure. */
void root_pack_install(struct prefetches *all, struct layers *layers, const struct map_root *root);
