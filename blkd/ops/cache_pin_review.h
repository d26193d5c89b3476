/*
 * The life of a cache pin after `warm --pin`. It has two halves under one name: the blocks in the read cache
 * (fleet/keep.h) and a template (volume/template.h). Both end with `evict`, or when the REF is removed.
 */
#pragma once

#include "blkd/volume/node.h"

/* Waits. Ends the REF's pin, with those of a sandbox snapshot's parts. Returns whether there was one. */
bool cache_pins_end(struct node *node, const struct ref_name *ref);
/* Waits. The REF has been removed; for a volume, that ends the pins of its snapshots too. */
void cache_pins_end_removed(struct node *node, const struct ref_name *ref);
/* Starts the fiber that notices what other nodes remove, and that finishes what an outage put off. */
void cache_pins_start(struct node *node);
