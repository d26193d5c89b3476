/*
 * What the read cache is to keep: each REF that was warmed with a pin, and each warm that is under way.
 * Relatives share blocks, so the cache's pins are worked out anew from this list whenever one goes. That
 * takes every listed map. While one cannot be read, as in an outage, no block loses its pin.
 */
#pragma once

#include "blkd/fleet/stock.h"

struct keep {
	struct link link;
	char name[REF_SIZE]; /* empty while its warm is under way */
	struct stock_name what;
};

/* Whether the cache pins only blocks that the list needs. */
enum sweep {
	SWEEP_UNKNOWN, /* the last run of the daemon may have put it off */
	SWEEP_DONE,
	SWEEP_PUT_OFF,
};

/* Zero at the start. */
struct keeps {
	struct list list;
	bool loaded, busy;
	enum sweep sweep;
	bool wants_review; /* see blkd/ops/cache_pins.h */
	uint64_t pins_made;
	struct waitq idle;
};

/* Whether a pin is called NAME or NAME/PART. A name such as "base@" stands for all snapshots of that volume.
 */
bool keep_name_is_under(const char *pin_name, const char *name);

/* The calls that take `layers` wait, and cannot be cancelled. */
void keeps_load(struct keeps *keeps, struct layers *layers);
void keep_begin(struct keeps *keeps, struct layers *layers, struct keep *keep);
/* With a name its pin lasts, across restarts too, in place of an earlier one of that name. */
void keep_end(struct keeps *keeps, struct layers *layers, struct keep *keep, const char *name);
/* Ends each pin under the name. Returns whether there was one. */
bool keep_drop(struct keeps *keeps, struct layers *layers, const char *name);
/* Frees the blocks that had to stay pinned because some map could not be read, in this run or the last. */
void keeps_catch_up(struct keeps *keeps, struct layers *layers);

struct keep_refs {
	VEC(struct ref_name) list;
};

/* The REFs that are pinned. The caller frees list.items. */
struct keep_refs keeps_refs(struct keeps *keeps, struct layers *layers);
/* Whether there is a pin under the name. Only after keeps_load. */
bool keep_exists(const struct keeps *keeps, const char *name);
/* The first few names, for a message. */
void keeps_describe(const struct keeps *keeps, struct buf *out);
