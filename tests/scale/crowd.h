/* Many attached forks of one snapshot on one node, with or without front ends. All is kept until exit. */
#pragma once

#include "tests/promises/cluster.h"

struct crowd {
	struct node *node;
	size_t count;
	const char **names, **sockets; /* each ends in NULL */
	struct vhost_driver **drivers;
};

/* Returns once the store has them all. */
struct crowd *crowd_attach(struct node *node, const char *snapshot, size_t count);
/* Each front end has one queue, on which it reads a block, writes one and flushes. */
void crowd_connect(struct crowd *crowd);
/* The first so many. */
void crowd_checkpoint(const struct crowd *crowd, size_t count);
void crowd_disconnect(struct crowd *crowd);

/* Makes a volume, writes all of it and takes a durable snapshot, whose ref it returns. */
const char *crowd_make_base(struct node *node, const char *size);
/* A 1 TiB volume that begins with so much "y\n": it fills the cache like any data, and spares the store's
 * disk. */
void import_repeated_text(struct node *node, const char *name, uint64_t len_bytes);
