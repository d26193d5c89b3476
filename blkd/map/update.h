/* Makes a new published map from an old one and a list of changes, on a fiber. */
#pragma once

#include "blkd/map/map.h"
#include "blkd/pack/packer.h"

struct map_change {
	uint64_t first;
	uint64_t count; /* more than 1 only for holes */
	struct block_ptr ptr;
};

/* Several updates may share one writer, and so one pack. Their pages stay in memory until it is uploaded. */
struct map_writer {
	struct pages *pages;
	struct packer packer;
	VEC(struct page *) referenced;
	VEC(struct block_addr) replaced; /* the pages that the new maps no longer have */
	bool is_last; /* no further update will read the pages that are added now, so they need not stay */
};

/* The changes are in order and do not overlap. The result may be used once the writer is finished. */
int map_update(struct map_writer *writer, struct map_root *root, const struct map_change *changes,
	       size_t count, struct err *err);
/* Takes the new pages, and yields their refs. At most PACK_ITEMS_MAX / 4 at once. */
int map_writer_add(struct map_writer *writer, struct page **pages, size_t count, struct block_ptr *ptrs,
		   struct err *err);
/* Waits. Uploads the rest unless rc is a failure already, and frees the writer. Returns the outcome. */
int map_writer_finish(struct map_writer *writer, int rc, struct err *err);
