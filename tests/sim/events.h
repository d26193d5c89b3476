/* Checks that the nodes' `durable`, `checkpoint` and `fenced` events are true when they are added. */
#pragma once

#include "blkd/schema/head.h"

/* Call it for a live head that lands, with "" and with the name of each of its snapshots. */
void events_see_landing(const char *volume, const char *snapshot, const struct head *head);
/* Call it after each step of the world. */
void events_watch(void);
