/* A guest that writes a disk in order with data that compresses 2:1, while the daemon's heap is watched. */
#pragma once

#include "tests/promises/cluster.h"

/* Writes len_bytes, a multiple of 1 MiB, from the disk's start. Returns the peak of the daemon's heap. */
uint64_t stream_write(struct node *node, const char *socket, uint64_t len_bytes);
/* Checkpoints the volume. Returns the peak of the daemon's heap. */
uint64_t stream_checkpoint(struct node *node, const char *volume);
