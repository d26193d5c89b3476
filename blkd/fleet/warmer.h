/*
 * Keeps the read cache warm for a volume that another node is still writing, by following its checkpoints. It
 * belongs to the owner thread, and no call waits. Nothing protects the maps from the collector, and every
 * failure is ignored: a block that is not warm is fetched when the guest reads it.
 */
#pragma once

#include "blkd/layer/layer.h"

struct warmer;

struct warmer *warmer_start(struct layers *layers);
/* Tells it the volume's latest map. */
void warmer_follow(struct warmer *warmer, const struct map_root *map);
/* Frees it soon: at once, or with `finishes` after it has fetched the latest map. Accepts NULL. */
void warmer_end(struct warmer *warmer, bool finishes);
