/* Spreads disks over the queue threads, by their load. It runs on the owner thread. */
#pragma once

#include "blkd/io/attachment.h"

/* Without queue threads, neither call does anything. */
void balance_start(struct io *io);
/* Gives a disk that has just begun to be served its first thread. */
void balance_place(struct attachment *attachment);
