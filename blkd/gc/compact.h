#pragma once

#include "blkd/gc/collect.h"
#include "blkd/gc/inventory.h"

/*
 * Waits while it copies the victims' live blocks to new packs and points forwarding objects at those. It
 * dooms each victim that nothing needs any more, and deletes nothing. A damaged victim is left as it is. So
 * are all that remain once the store has refused a copy for lack of room, which sets collection->lacked_room.
 */
int compact_packs(struct marks *marks, struct inventory *inventory, struct stored_pack **victims,
		  size_t count, uint64_t *written_bytes, struct collection *collection, struct err *err);
