/*
 * The objects by which nodes tell the collector what to spare, and the collector tells them that it runs.
 * docs/collection.md has the protocol. Every call waits.
 */
#pragma once

#include "blkd/map/page.h"
#include "blkd/pack/object.h"
#include "blkd/types.h"

#define NODES_PREFIX "nodes/"

struct gc_root {
	struct map_root root;
	bool is_index;
	uint64_t released_in; /* the collector's run during which it was released; 0 while it is in use */
};

enum record_state {
	RECORD_ACTIVE,
	RECORD_RETIRING, /* the node may commit nothing new, but its heads are not all fenced yet */
	RECORD_RETIRED,
};

/* One for each node. Release it with free(pins.items). */
struct node_record {
	uint64_t id;
	enum record_state state;
	char name[NAME_SIZE];
	uint64_t watermark; /* its packs from this counter up are safe */
	uint64_t written_unix_ns;
	VEC(struct gc_root) gc_roots;
	uint64_t stamp; /* random, and known only to the data directory that wrote it; 0 from version 1 */
	uint64_t counter_limit; /* the node has reserved the pack counters below it */
	struct etag etag;
};

struct node_records {
	VEC(struct node_record) list;
};

/* It never waits. */
void node_record_decode(struct reader *in, struct node_record *out);
int node_record_get(struct bucket *bucket, uint64_t id, struct node_record *out, struct err *err);
int node_record_swap(struct bucket *bucket, struct node_record *record, struct err *err);
int node_records_get(struct bucket *bucket, struct node_records *out, struct err *err);
void node_records_free(struct node_records *records);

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

/* An absent one comes back as run 0, not running. */
struct collector {
	uint64_t run;
	bool running;
	bool compacting; /* this run or an earlier one may have writes of forwarding objects on their way */
	uint64_t written_unix_ns;
	struct etag etag;
};

int collector_get(struct bucket *bucket, struct collector *out, struct err *err);
int collector_swap(struct bucket *bucket, struct collector *collector, struct err *err);
