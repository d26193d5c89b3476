/* What the store does with deleted keys. A daemon finds that out once, when it first needs to know. */
#pragma once

#include "blkd/volume/node.h"

/* Waits until node->traits.found is known, and fails if the store refuses the test. */
int traits_wait(struct node *node, struct err *err);
/*
 * Whether a late write could create this name's head after it has been deleted. It does not wait: until the
 * traits are known it assumes the worst.
 */
bool traits_allow_revival(struct node *node, const char *name);
