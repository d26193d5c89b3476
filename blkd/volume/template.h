/*
 * Lets a node fork a REF that is pinned in its cache while the store is away.
 *
 * A fork of a volume that the node does not own needs the store for two things: to read the head, and to keep
 * the collector off the map. A template does both ahead of time. It holds the map's layer, which pins.c then
 * protects like any other, and it remembers the head as the node last saw it. It is a note in the log, and so
 * survives a restart. There is one for each cache pin, under the pin's name.
 */
#pragma once

#include "blkd/volume/lookup.h"

/* Waits. Holds the published layer of a source that was opened with SOURCE_PROTECTED, in place of an earlier
 * one.
 */
int template_put(struct node *node, const char *pin_name, const char *volume, const struct source *source,
		 struct err *err);
/* Waits for room in the log. Ends the templates whose names cache_pin_name_is_under this one. */
void templates_drop(struct node *node, const char *name);
/* Waits likewise. Ends those that have lost their cache pin, or whose layer nothing has protected. */
void templates_prune(struct node *node);
/* The id of the volume or snapshot that was pinned under this name; NULL if there is no template. */
const struct id *template_source_id(const struct node *node, const char *pin_name);

/* The store has this head now. NULL says that the node has taken the volume, and so will change it. */
void templates_see_head(struct node *node, const char *volume, const struct head *head);
/* Waits. Reads the head of a volume that has a template, unless the node holds that volume. */
int templates_refresh(struct node *node, const char *volume, struct err *err);

enum template_head {
	TEMPLATE_HEAD_NONE, /* the volume has no template, or no live head is known */
	TEMPLATE_HEAD_FRESH,
	TEMPLATE_HEAD_REMEMBERED,
};

/* Asks the store for the head of a volume that has a template, but waits only briefly, and not in an outage.
 */
enum template_head template_get_head(struct node *node, const char *volume, struct head *out);
/* The layer that a template of the volume holds for this map, or NULL. It is valid until the next wait. */
struct layer *template_find_layer(const struct node *node, const char *volume, const struct map_root *root);

/* Makes a template from its record. Returns NULL unless the layer is there and published. */
struct template *template_restore(struct node *node, const struct saved *record, struct layer *layer);
