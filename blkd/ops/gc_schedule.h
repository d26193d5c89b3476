/* Runs the collector on a schedule. */
#pragma once

#include "blkd/volume/node.h"

/* Starts the fiber that runs gc every --gc-interval, if that is set. */
void gc_schedule_start(struct node *node);
