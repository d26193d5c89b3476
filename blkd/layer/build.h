#pragma once

#include "blkd/layer/layer.h"

/* Makes the state that all of a node's builds share. */
struct builds *builds_new(void);

/*
 * Waits until a held, frozen layer is published. On the way it publishes the ancestors that are held or
 * that fork, so that no block is uploaded twice. No head changes.
 */
int layer_publish(struct layers *layers, struct layer *layer, struct err *err);
