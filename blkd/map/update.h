/*
 * Makes a new published map from an old one and a list of changes. It runs on a fiber of the owner thread,
 * and every call may wait.
 */
#pragma once

#include "blkd/map/map.h"
#include "blkd/pack/packer.h"

struct map_change {
	uint64_t first;
	uint64_t count; /* blocks; more than 1 only for holes */
	struct block_ptr ptr;
};

/*
 * Writes new pages into packs. Several updates may share one writer, and so one pack. The writer references
 * the pages until their pack is uploaded, because until then they could not be fetched again.
 */
struct map_writer {
	struct pages *pages;
	struct packer packer;
	VEC(struct page *) referenced;
	VEC(struct block_addr) replaced; /* the pages that the new maps no longer have */
	bool is_last; /* no further update will read the pages that are added now, so they need not stay */
};

/*
 * Replaces *root by the root of the changed map. The changes must be in order and must not overlap. Only the
 * same writer may use the new map until map_writer_finish has succeeded.
 */
int map_update(struct map_writer *writer, struct map_root *root, const struct map_change *changes,
	       size_t count, struct err *err);
/* Takes ownership of new pages, at most PACK_ITEMS_MAX / 4 of them, and yields their pointers. */
int map_writer_add(struct map_writer *writer, struct page **pages, size_t count, struct block_ptr *ptrs,
		   struct err *err);
/* Uploads the last pack unless rc is already a failure, and frees the writer. Returns the overall result. */
int map_writer_finish(struct map_writer *writer, int rc, struct err *err);
