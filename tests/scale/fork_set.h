/*
 * Many attached forks of one snapshot on one node, with or without front ends. Nothing is freed before exit.
 */
#pragma once

#include "tests/promises/cluster.h"

struct fork_set {
	struct node *node;
	size_t count;
	const char **names, **sockets; /* each ends in NULL, except in a part */
	struct vhost_driver **drivers;
};

/* Makes and attaches the forks, and waits until the store has them all. */
struct fork_set *fork_set_attach(struct node *node, const char *snapshot, size_t count);
/* Up to `count` of the forks, from `first` on. It shares the set's lists. */
struct fork_set fork_set_part(const struct fork_set *fork_set, size_t first, size_t count);
/* Raises the limit on open files, and returns how many front ends it allows on a node with these disks. */
size_t fork_set_connections_max(size_t attached);
/* Each front end has one queue. It reads a block, writes one of its own, flushes, and reads that back. */
void fork_set_connect(struct fork_set *fork_set);
/* Checkpoints the first `count` forks. */
void fork_set_checkpoint(const struct fork_set *fork_set, size_t count);
void fork_set_disconnect(struct fork_set *fork_set);

/* Makes a volume, writes all of it and takes a durable snapshot. Returns the snapshot's REF. */
const char *fork_set_make_base(struct node *node, const char *size);
/*
 * Imports a 1 TiB volume whose first len_bytes repeat "y\n". That fills the cache like any data, but takes
 * little room in the store.
 */
void import_repeated_text(struct node *node, const char *name, uint64_t len_bytes);
