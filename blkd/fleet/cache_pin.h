/*
 * What the read cache is to keep: each REF that was warmed with a pin, and each warm that is under way.
 * Relatives share blocks, so the cache's pins are worked out anew from this list whenever one goes. That
 * takes every listed map. While one cannot be read, as in an outage, no block loses its pin.
 */
#pragma once

#include "blkd/fleet/block_set.h"
#include "blkd/layer/layer.h"

struct cache_pin {
	struct link link;
	char name[REF_SIZE]; /* empty while its warm is under way */
	struct block_set_name what;
};

/* Whether the cache pins only blocks that the list needs. */
enum sweep {
	SWEEP_UNKNOWN, /* the last run of the daemon may have put it off */
	SWEEP_DONE,
	SWEEP_PUT_OFF,
};

/* Zero at the start. */
struct cache_pins {
	struct list list;
	bool loaded, busy;
	enum sweep sweep;
	bool wants_review; /* see blkd/ops/cache_pin_review.h */
	uint64_t pins_made;
	struct waitq idle;
};

/* Whether a pin is called NAME or NAME/PART. A name such as "base@" stands for all snapshots of that volume.
 */
bool cache_pin_name_is_under(const char *pin_name, const char *name);

/* The calls that take `layers` wait, and cannot be cancelled. */
void cache_pins_load(struct cache_pins *cache_pins, struct meta *meta);
void cache_pin_begin(struct cache_pins *cache_pins, struct cache *cache, struct cache_pin *cache_pin);
/* With a name its pin lasts, across restarts too, in place of an earlier one of that name. */
void cache_pin_end(struct cache_pins *cache_pins, struct layers *layers, struct cache_pin *cache_pin,
		   const char *name);
/* Ends each pin under the name. Returns whether there was one. */
bool cache_pin_drop(struct cache_pins *cache_pins, struct layers *layers, const char *name);
/* Frees the blocks that had to stay pinned because some map could not be read, in this run or the last. */
void cache_pins_catch_up(struct cache_pins *cache_pins, struct layers *layers);

struct cache_pin_refs {
	VEC(struct ref_name) list;
};

/* The REFs that are pinned. The caller frees list.items. */
struct cache_pin_refs cache_pins_refs(struct cache_pins *cache_pins, struct meta *meta);
/* Whether there is a pin under the name. Only after cache_pins_load. */
bool cache_pin_exists(const struct cache_pins *cache_pins, const char *name);
/* The first few names, for a message. */
void cache_pins_describe(const struct cache_pins *cache_pins, struct buf *out);
