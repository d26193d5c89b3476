/*
 * Ordered keys and values that speed up a restart and save fetches. meta.c keeps them in RocksDB, and the
 * simulator links a fake in its place. All calls are for the loop's thread.
 *
 * Everything here can be rebuilt from the log and the store, so a failed read is a miss and a failed write is
 * only reported. Changes apply in order, each batch wholly or not at all, and a power cut may drop the
 * latest. While RocksDB cannot write or has stalled, changes are dropped, so a key may keep an older value.
 */
#pragma once

#include "base/err.h"
#include "base/loop.h"
#include "base/wire.h"

struct meta;

/* The first byte of each key. */
enum meta_space {
	META_LOG = 'L',	       /* for each log segment, its manifests */
	META_CACHE = 'C',      /* for each segment, what the read cache holds there */
	META_DEVICE = 'D',     /* the same for each segment of a cache device */
	META_DIRECTORY = 'A',  /* which segments of the read cache hold which addresses */
	META_PAGE = 'P',       /* pages of the extent maps */
	META_PAGE_STATE = 'G', /* which generation of pages is current */
	META_CACHE_PINS = 'K', /* the REFs that are pinned in the read cache */
	META_TAIL = 'T',       /* how far the log had been reclaimed */
	META_OBJECT = 'H',     /* small objects of the store, such as heads, with their ETags */
	META_CONTENT = 'X',    /* where blocks with a given content may be found, for deduplication */
	META_COPY = 'R',       /* where copies to other stores have put blocks */
	META_SUMMARY = 'S',    /* what each page of a map reaches, for the collector */
	META_OWNER = 'O',      /* the identity of the cache file that all this describes */
};

struct meta_key {
	uint8_t bytes[1 + 3 * sizeof(uint64_t)];
};

/* Keys sort by space, and then by a, b and c. */
struct meta_key meta_key_of(enum meta_space space, uint64_t a, uint64_t b, uint64_t c);

/*
 * A database that is lost or corrupt is replaced by an empty one, with a log message. A database that cannot
 * be written for another reason is kept, and tried again in the background.
 */
int meta_open(struct loop *loop, const char *path, struct meta **out, struct err *err);
/* Call it only after meta_drain, and while no attempt to reopen the database is under way. */
void meta_close(struct meta *meta);

/* These copy their arguments and return at once. The changes of one turn of the loop go in one batch. */
void meta_put(struct meta *meta, struct meta_key key, const void *value, size_t len);
void meta_delete(struct meta *meta, struct meta_key key);
void meta_delete_range(struct meta *meta, struct meta_key first, struct meta_key end);

/* Waits until RocksDB has been handed every change made so far. */
void meta_drain(struct meta *meta);
/*
 * Waits while a worker sets values[i] to the value of keys[i], or to empty if the key is absent. It may miss
 * changes made since the last meta_drain.
 */
void meta_get(struct meta *meta, const struct meta_key *keys, struct buf *values, size_t count);
/* Returns what is wrong with RocksDB, or an empty string. */
const char *meta_problem(const struct meta *meta);
