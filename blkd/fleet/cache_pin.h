/*
 * The list of cache pins: each REF that was warmed with --pin, and each warm that is in progress.
 *
 * Related disks share blocks, so whenever a pin ends, the read cache's pinned blocks are computed again from
 * the whole list. That needs the map of every pin. While one of those maps cannot be read, as in an outage,
 * no block is unpinned.
 *
 * The list belongs to the owner thread. The functions that take a cache, a meta or the layers may wait, and
 * cannot be cancelled.
 */
#pragma once

#include "blkd/fleet/block_set.h"
#include "blkd/layer/layer.h"

struct cache_pin {
	struct link link;
	char name[REF_SIZE]; /* empty for a warm that is in progress */
	struct block_set_name what;
};

/* Whether the read cache has unpinned all the blocks that no listed pin needs. */
enum sweep {
	SWEEP_UNKNOWN, /* the last run of the daemon may have put it off */
	SWEEP_DONE,
	SWEEP_PUT_OFF,
};

/* Starts zeroed. */
struct cache_pins {
	struct list list;
	bool loaded, busy; /* busy is the lock that a fiber holds while it changes the list */
	enum sweep sweep;
	bool wants_review;  /* see blkd/ops/cache_pin_review.h */
	uint64_t pins_made; /* lets a fiber that has waited see whether a pin was made meanwhile */
	struct waitq idle;  /* fibers that wait for the lock */
};

/*
 * Whether a pin is called `name`, or name/PART for a part of a sandbox snapshot. A name that ends in '@',
 * such as "base@", stands for all snapshots of that volume.
 */
bool cache_pin_name_is_under(const char *pin_name, const char *name);

/* Reads the list from RocksDB, unless that has been done. */
void cache_pins_load(struct cache_pins *cache_pins, struct meta *meta);
/* Lists a warm that is starting, so that the blocks which it pins stay pinned. The caller owns cache_pin. */
void cache_pin_begin(struct cache_pins *cache_pins, struct cache *cache, struct cache_pin *cache_pin);
/*
 * Takes the warm off the list. With a name, a lasting pin takes its place, which survives restarts and
 * replaces any earlier pin of that name. With NULL, the warm's blocks are unpinned.
 */
void cache_pin_end(struct cache_pins *cache_pins, struct layers *layers, struct cache_pin *cache_pin,
		   const char *name);
/* Ends each pin under the name, as cache_pin_name_is_under defines it. Returns whether there was any. */
bool cache_pin_drop(struct cache_pins *cache_pins, struct layers *layers, const char *name);
/* Unpins the blocks that had to stay pinned because a map could not be read, in this run or the last. */
void cache_pins_catch_up(struct cache_pins *cache_pins, struct layers *layers);

struct cache_pin_refs {
	VEC(struct ref_name) list;
};

/* The REFs that are pinned. The caller frees list.items. */
struct cache_pin_refs cache_pins_refs(struct cache_pins *cache_pins, struct meta *meta);
/* Whether there is a pin under the name. Call cache_pins_load first. */
bool cache_pin_exists(const struct cache_pins *cache_pins, const char *name);
/* Appends the first few pins' names, for an error message. */
void cache_pins_describe(const struct cache_pins *cache_pins, struct buf *out);
