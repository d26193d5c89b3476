/*
 * Compaction, which moves the live blocks out of packs that are mostly garbage. Those packs are its victims.
 */
#pragma once

#include "blkd/gc/collect.h"
#include "blkd/gc/trace.h"

/*
 * Waits while it copies the victims' live blocks to new packs, and points forwarding objects at the copies.
 * It deletes nothing, but sets is_garbage on each victim that has been moved. A damaged victim is left as it
 * is. Once the store has had no room for a copy, so are all the remaining ones, and collection->lacked_room
 * is set. The size of the copies is added to *written_bytes.
 */
int compact_packs(struct tracer *tracer, struct known_pack **victims, size_t count, uint64_t *written_bytes,
		  struct collection *collection, struct err *err);
