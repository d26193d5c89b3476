/*
 * Turns changes of the node's condition into events: an outage, that it cannot commit, and so on. Those are
 * worked out from many sources, so they are compared four times a second and not reported where they arise.
 */
#pragma once

#include "blkd/volume/node.h"

void conditions_start(struct node *node);
/* Compares them now. A command that reports them calls this, so that their end is sure to get an event. */
void conditions_review(struct node *node);
