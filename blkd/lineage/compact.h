#pragma once

#include "blkd/lineage/survey.h"

/*
 * Waits while it copies the victims' live blocks to new packs and points forwarding objects at those. It
 * dooms each victim that nothing needs any more, and deletes nothing. A damaged victim is left as it is.
 */
int compact_packs(const struct marks *marks, struct survey *survey, struct stored_pack **victims,
		  size_t count, uint64_t *written_bytes, struct progress *progress, struct err *err);
