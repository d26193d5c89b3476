/* Shares out the log among volumes, and starts uploads when it fills, whatever the interval. */
#pragma once

#include "blkd/volume/volume.h"

void pressure_init(struct node *node);
/* Soon starts publishing whatever crowds the log. */
void pressure_check(struct node *node);
/* Whether the volume may put len more bytes in the log now. If not, it starts what will change that. */
bool pressure_admits(struct volume *volume, uint64_t len);
