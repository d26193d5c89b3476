/*
 * Publishing: uploads a frozen layer's delta and writes its map. Everything runs on fibers of the owner
 * thread.
 */
#pragma once

#include "blkd/layer/layer.h"

/* Makes the state that all of a node's builds share. */
struct builds *builds_new(void);

/*
 * Waits until the layer is published. It must be frozen, and the caller must have a reference to it.
 * Ancestors that are referenced or have several children are published first, so that no block is uploaded
 * twice. No head changes: that is the committer's job.
 */
int layer_publish(struct layers *layers, struct layer *layer, struct err *err);
/*
 * The same, but it does not wait to upload its blocks while an ancestor is being published. That keeps the
 * link busy between the two. If the ancestor's uploads fail, these blocks are uploaded again.
 */
int layer_publish_early(struct layers *layers, struct layer *layer, struct err *err);
