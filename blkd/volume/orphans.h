/*
 * Orphans are the volumes and layers that a node held under an id that it has lost. The volumes are set aside
 * by fencing them; ops/rescue.h gets their data back.
 */
#pragma once

#include "blkd/volume/lookup.h"

/* Makes orphans of all that the node holds now, and fences the volumes in the background. It never waits. */
void orphans_make(struct node *node);
/* At the start, goes on with the fencing if a crash cut it short. It never waits. */
void orphans_resume(struct node *node);
/* Waits until every orphan is fenced. */
int orphans_wait(struct node *node, struct err *err);
/* Returns -ESTALE if the layer is an orphan, with a sentence that calls it `what`. */
int orphan_refuse(const struct node *node, const struct layer *layer, const char *what, struct err *err);
