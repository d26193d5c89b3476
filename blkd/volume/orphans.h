/* What a node held under an id that it has lost: setting it aside, and getting the data back. */
#pragma once

#include "blkd/volume/lookup.h"

/* Makes orphans of all that the node holds now, and fences the volumes in the background. It never waits. */
void orphans_make(struct node *node);
/* At start-up: goes on with that if a crash cut it short. It never waits. */
void orphans_resume(struct node *node);
/* Waits until every orphan is fenced. */
int orphans_wait(struct node *node, struct err *err);
/* -ESTALE, with a sentence, if the layer is an orphan. `what` names it. */
int orphan_refuse(const struct node *node, const struct layer *layer, const char *what, struct err *err);
