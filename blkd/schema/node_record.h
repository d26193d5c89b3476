/*
 * The objects by which nodes tell the collector what to spare, and the collector tells them that it runs.
 * docs/collection.md has the protocol. Every call waits.
 */
#pragma once

#include "blkd/schema/object.h"
#include "blkd/schema/page.h"
#include "blkd/types.h"

#define NODES_PREFIX "nodes/"
enum {
	NODE_ID_DIGITS = 16,
	RECORD_GETS_AT_ONCE = 32
};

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

void gc_root_encode(struct buf *out, const struct gc_root *gc_root);
void gc_roots_decode(struct reader *in, struct node_record *out);
/* It never waits. */
void node_record_decode(struct reader *in, struct node_record *out);
int node_record_get(struct bucket *bucket, uint64_t id, struct node_record *out, struct err *err);
int node_record_swap(struct bucket *bucket, struct node_record *record, struct err *err);
int node_records_get(struct bucket *bucket, struct node_records *out, struct err *err);
void node_records_free(struct node_records *records);
