/*
 * A page's summary lists all that the page points at: other pages, and runs of blocks. Pages never change, so
 * a summary holds for good. Any thread may call these functions.
 */
#pragma once

#include "blkd/schema/page.h"

enum map_kind {
	MAP_OF_BLOCKS,
	MAP_OF_SNAPSHOTS,
	MAP_OF_HOT_SET
};

/* Either a page, which has to be followed, or consecutive items of one frame, which point at nothing. */
struct target {
	struct block_ptr ptr;
	uint8_t items; /* 0 for a page */
	int8_t level;
	uint8_t kind; /* an enum map_kind */
};

struct target target_of_root(const struct map_root *root, enum map_kind kind);

/* Decodes the bytes of a page, and appends its summary to out. It fails if they are malformed. */
int summary_make(const struct target *page, const struct buf *bytes, struct buf *out, struct err *err);
/* Yields a summary's next target, in place of the one before. Begin with a zeroed target. */
bool summary_next(struct reader *summary, struct target *target);
