/*
 * What the read cache is to keep: each REF that was warmed with a pin, and each warm that is under way.
 * Relatives share blocks, so the cache's pins are worked out anew from this list whenever one goes.
 */
#pragma once

#include "blkd/fleet/stock.h"

struct keep {
	struct link link;
	char name[REF_SIZE]; /* empty while its warm is under way */
	struct stock_name what;
};

/* Zero at the start. */
struct keeps {
	struct list list;
	bool loaded, busy;
	struct waitq idle;
};

/* These three wait, and cannot be cancelled. */
void keep_begin(struct keeps *keeps, struct layers *layers, struct keep *keep);
/* With a name its pin lasts, across restarts too, in place of an earlier one of that name. */
void keep_end(struct keeps *keeps, struct layers *layers, struct keep *keep, const char *name);
/* Ends the pin NAME, and each NAME/PART. Returns whether there was one. */
bool keep_drop(struct keeps *keeps, struct layers *layers, const char *name);
/* The first few names, for a message. */
void keeps_describe(const struct keeps *keeps, struct buf *out);
