/*
 * Ends the cache pins that `warm --pin` makes. A pin has two halves under one name: its blocks in the read
 * cache (blkd/fleet/cache_pin.h) and a template (blkd/volume/template.h). Both end with `evict`, or when the
 * REF is removed.
 */
#pragma once

#include "blkd/volume/node.h"

/*
 * Ends the REF's pin, and those of its parts if it is a sandbox snapshot. Returns whether there was any. May
 * wait.
 */
bool cache_pins_end(struct node *node, const struct ref_name *ref);
/* Ends the pin of a REF that has been removed, and for a volume the pins of its snapshots too. May wait. */
void cache_pins_end_removed(struct node *node, const struct ref_name *ref);
/*
 * Starts the fiber that ends the pins of REFs that other nodes have removed, and finishes any unpinning that
 * an outage put off.
 */
void cache_pins_start(struct node *node);
