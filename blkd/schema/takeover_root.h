/* Takeover roots, the objects under holds/. */
#pragma once

#include "blkd/schema/node_record.h"

/* A hold keeps a head's roots alive for the node that it was taken from, until that node pins them. */
struct takeover_root_key {
	char text[96];
};

struct takeover_root {
	struct map_root index, root;
	uint64_t serial; /* the head's; 0 from version 1 */
};

struct takeover_roots {
	VEC(struct takeover_root) list;
};

int takeover_root_put(struct bucket *bucket, uint64_t node_id, struct id volume,
		      const struct takeover_root *takeover_root, struct takeover_root_key *key,
		      struct err *err);
/* Appends every hold, as a record that has only its node's id and the roots as pins. */
int takeover_roots_get(struct bucket *bucket, struct node_records *out, struct err *err);
/* The keys of one node's holds. */
int takeover_roots_list(struct bucket *bucket, uint64_t node_id, struct store_reply *out, struct err *err);
/* Appends the node's holds on one volume. The caller frees the items. */
int takeover_roots_get_of(struct bucket *bucket, uint64_t node_id, struct id volume,
			  struct takeover_roots *out, struct err *err);
bool takeover_root_volume(const char *key, struct id *out);
