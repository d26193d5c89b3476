/*
 * A template lets a node fork a REF that is pinned in its cache while the store is away.
 *
 * Forking a volume that the node does not own needs the store for two things: to read the head, and to
 * protect the map from the collector. A template does both ahead of time. It keeps a reference to the map's
 * layer, which is then protected like any other, and it remembers the head as the node last saw it. It has a
 * catalogue record, and so survives a restart. There is one for each cache pin, under the pin's name.
 */
#pragma once

#include "blkd/volume/source.h"

/*
 * Makes the template for a cache pin, in place of any earlier one. The source is published, and was opened
 * with SOURCE_PROTECTED. May wait for the log and the store.
 */
int template_put(struct node *node, const char *pin_name, const char *volume, const struct source *source,
		 struct err *err);
/* Drops the templates of the cache pins under this name. May wait for room in the log. */
void templates_drop(struct node *node, const char *name);
/* Drops the templates that have lost their cache pin, or whose layer is an orphan. May wait too. */
void templates_prune(struct node *node);
/* Whether the node has pinned the volume, or a snapshot of it. */
bool template_exists(const struct node *node, const char *volume);
/* The id of the volume or snapshot that was pinned under this name; NULL if there is no template. */
const struct id *template_source_id(const struct node *node, const char *pin_name);

/*
 * Tells the volume's templates of its present head. NULL says that this node has taken it, and will change
 * it.
 */
void templates_see_head(struct node *node, const char *volume, const struct head *head);
/* Reads the head of a volume that has a template from the store, unless the node holds that volume. */
int templates_refresh(struct node *node, const char *volume, struct err *err);

enum template_head {
	TEMPLATE_HEAD_NONE, /* the volume has no template, or no live head is known */
	TEMPLATE_HEAD_FRESH,
	TEMPLATE_HEAD_REMEMBERED,
};

/* Gets the head of a volume that has a template. It asks the store only briefly, and not in an outage. */
enum template_head template_get_head(struct node *node, const char *volume, struct head *out);
/* The layer that a template of the volume holds for this map, or NULL. It is valid until the next wait. */
struct layer *template_find_layer(const struct node *node, const char *volume, const struct map_root *root);

/* Makes a template from its record. Returns NULL unless the layer is there and published. */
struct template *template_restore(struct node *node, const struct saved *record, struct layer *layer);
