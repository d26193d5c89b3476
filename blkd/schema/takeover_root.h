/*
 * Takeover roots, the objects under holds/. A node that takes a volume by force first writes one, with the
 * maps that the head had. The collector then spares those maps until the former owner, which may still be
 * reading them, has made GC roots of what it needs. The calls that take a bucket may wait.
 */
#pragma once

#include "blkd/schema/node_record.h"

#define TAKEOVER_ROOTS_PREFIX "holds/"

struct takeover_root_key {
	char text[96];
};

struct takeover_root {
	struct map_root index, root; /* the index of snapshots, and the map of the data */
	uint64_t serial;	     /* of the head that was taken; 0 if release 1 wrote the object */
};

struct takeover_roots {
	VEC(struct takeover_root) list;
};

/* Writes one for the node that is losing the volume, under a new key, which *key receives. */
int takeover_root_put(struct bucket *bucket, uint64_t node_id, struct id volume,
		      const struct takeover_root *takeover_root, struct takeover_root_key *key,
		      struct err *err);
/* Appends every takeover root in the store, as a node record that has only an id and GC roots. */
int takeover_roots_get(struct bucket *bucket, struct node_records *out, struct err *err);
/* Lists the keys of the takeover roots that were left for one node. */
int takeover_roots_list(struct bucket *bucket, uint64_t node_id, struct store_reply *out, struct err *err);
/* Appends the takeover roots that were left for one node on one volume. The caller frees the items. */
int takeover_roots_get_of(struct bucket *bucket, uint64_t node_id, struct id volume,
			  struct takeover_roots *out, struct err *err);
/* These read the node's id and the volume's out of a key. False if the key is malformed. */
bool takeover_root_node(const char *key, uint64_t *out);
bool takeover_root_volume(const char *key, struct id *out);
