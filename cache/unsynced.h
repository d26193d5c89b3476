/*
 * Remembers which parts of the file the next sync has to cover, so that it need not write back the read
 * cache's fills too. It belongs to its disk's thread, except for unsynced_sync.
 */
#pragma once

#include "base/mem.h"

struct unsynced {
	int fd;
	uint8_t *mapping; /* of the whole file, only for msync; NULL if every sync covers the whole file */
	uint64_t size_bytes;
	VEC(uint32_t) chunks; /* written since the last sync began; in any order, and some twice */
	uint64_t fill_bytes;  /* filled since the last sync of the whole file began */
	unsigned syncs;	      /* under way */
	bool is_complete;     /* `chunks` lacks nothing, since a sync has worked and none has failed since */
};

/* What one sync covers. */
struct sync_plan;

/* `is_cached` says that the file goes through the page cache. */
void unsynced_open(struct unsynced *unsynced, int fd, uint64_t size_bytes, bool is_cached);
void unsynced_close(struct unsynced *unsynced);
/* Call these when a write has completed, and not before: a sync that began earlier may have missed it. */
void unsynced_add_write(struct unsynced *unsynced, uint64_t offset, size_t len);
void unsynced_add_fill(struct unsynced *unsynced, size_t len);

/* Plans a sync of all the writes that have been added. */
struct sync_plan *unsynced_begin(struct unsynced *unsynced);
/* Blocks, so it is for a worker. Returns 0 or a negative errno. */
int unsynced_sync(struct sync_plan *plan);
/* Frees the plan. */
void unsynced_end(struct unsynced *unsynced, struct sync_plan *plan, int res);
