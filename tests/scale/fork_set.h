/* Many attached forks of one snapshot on one node, with or without front ends. All is kept until exit. */
#pragma once

#include "tests/promises/cluster.h"

struct fork_set {
	struct node *node;
	size_t count;
	const char **names, **sockets; /* each ends in NULL */
	struct vhost_driver **drivers;
};

/* Returns once the store has them all. */
struct fork_set *fork_set_attach(struct node *node, const char *snapshot, size_t count);
/* Each front end has one queue, on which it reads a block, writes one and flushes. */
void fork_set_connect(struct fork_set *fork_set);
/* The first so many. */
void fork_set_checkpoint(const struct fork_set *fork_set, size_t count);
void fork_set_disconnect(struct fork_set *fork_set);

/* Makes a volume, writes all of it and takes a durable snapshot, whose ref it returns. */
const char *fork_set_make_base(struct node *node, const char *size);
/* A 1 TiB volume that begins with so much "y\n": it fills the cache like any data, and spares the store's
 * disk. */
void import_repeated_text(struct node *node, const char *name, uint64_t len_bytes);
