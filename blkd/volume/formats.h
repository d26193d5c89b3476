/* A store takes on a new format only once every active node can read it, so a fleet is upgraded in steps. */
#pragma once

#include "blkd/volume/node.h"

/*
 * Waits while it reads the nodes' records. Returns 0 if every active node knows the level, and -EPROTO with a
 * sentence that names one which does not.
 */
int formats_allow(struct node *node, enum format_level level, struct err *err);
