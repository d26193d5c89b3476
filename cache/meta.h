/*
 * The metadata seam: ordered keys and values, in RocksDB. The simulator links a fake. Everything kept
 * here can be rebuilt from the log and the store, so a failed read is a miss and a failed write is only
 * reported. Changes apply in order, each batch wholly or not at all, and a power cut may drop the latest.
 * While RocksDB cannot write or has stalled, changes are dropped, so a key may keep an older value.
 */
#pragma once

#include "base/err.h"
#include "base/loop.h"
#include "base/wire.h"

struct meta;

/* The first byte of each key. */
enum meta_space {
	META_LOG = 'L',	       /* for each log segment, its extents and catalogue records */
	META_CACHE = 'C',      /* for each segment, what the read cache holds there */
	META_PAGE = 'P',       /* pages of the extent maps */
	META_PAGE_STATE = 'G', /* which generation of pages is current */
	META_CACHE_PINS = 'K', /* the REFs that are pinned in the read cache */
	META_TAIL = 'T',       /* how far the log had been reclaimed */
	META_OWNER = 'O',      /* the identity of the cache file that all this describes */
};

struct meta_key {
	uint8_t bytes[1 + 3 * sizeof(uint64_t)];
};

/* Sorts by space, then a, b and c. */
struct meta_key meta_key_of(enum meta_space space, uint64_t a, uint64_t b, uint64_t c);

/*
 * A database that is lost or corrupt is reported in the log, and replaced by an empty one. One that cannot
 * be written for another reason is kept, and tried again in the background.
 */
int meta_open(struct loop *loop, const char *path, struct meta **out, struct err *err);
/* Only after meta_drain, and with no attempt to reopen it under way. */
void meta_close(struct meta *meta);

/* These copy their arguments and return at once. The changes of one round of the loop form a batch. */
void meta_put(struct meta *meta, struct meta_key key, const void *value, size_t len);
void meta_delete(struct meta *meta, struct meta_key key);
void meta_delete_range(struct meta *meta, struct meta_key first, struct meta_key end);

/* The rest wait, on a fiber. A read may miss changes made since the last meta_drain. */
void meta_drain(struct meta *meta);
/* Replaces values[i] with the value of keys[i]; it is left empty if there is none. */
void meta_get(struct meta *meta, const struct meta_key *keys, struct buf *values, size_t count);
/* What is wrong with RocksDB, or an empty text. */
const char *meta_problem(const struct meta *meta);
