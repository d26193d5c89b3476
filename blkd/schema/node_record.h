/*
 * A node's record in the store, which tells the collector what to spare for that node, and keeps two data
 * directories with one id apart. docs/collection.md has the protocol. The calls that take a bucket may wait.
 */
#pragma once

#include "blkd/schema/object_cache.h"
#include "blkd/schema/page.h"
#include "blkd/types.h"

#define NODES_PREFIX "nodes/"
enum {
	NODE_ID_DIGITS = 16,
	NODE_URL_SIZE = 288,	 /* for a scheme, the longest host name and a port */
	RECORD_GETS_AT_ONCE = 32 /* hides the store's latency, and leaves most of its slots to guests */
};

/* A map that the collector must spare, although no head may have it. */
struct gc_root {
	struct map_root root;
	bool is_index;	      /* it is an index of snapshots, whose snapshots' maps are spared too */
	uint64_t released_in; /* the collector's run during which it was released; 0 while it is in use */
};

/* How much of the store's formats and rules a node knows. Each level includes those below it. */
enum format_level {
	FORMAT_FIRST = 1,
	FORMAT_DELETED_NAMES = 2, /* heads and node records may be deleted; see docs/names.md */
	FORMAT_LATEST = FORMAT_DELETED_NAMES
};

enum record_state {
	RECORD_ACTIVE,
	RECORD_RETIRING, /* the node may commit nothing new, but its heads are not all fenced yet */
	RECORD_RETIRED,
};

/* What a node tells operators and its peers. No protocol depends on it. An empty text is unknown. */
struct node_profile {
	char version[32];
	bool is_cordoned;
	char zone[NAME_SIZE];
	char url[NODE_URL_SIZE]; /* at which its peers reach it */
};

/* The owner frees gc_roots.items. */
struct node_record {
	uint64_t id;
	enum record_state state;
	char name[NAME_SIZE];
	uint64_t watermark; /* the collector spares the node's packs from this counter up */
	uint64_t written_unix_ns;
	VEC(struct gc_root) gc_roots;
	/*
	 * Random, and known only to the data directory that wrote it. It is 0 if release 1 wrote the record.
	 */
	uint64_t stamp;
	uint64_t counter_limit; /* the node has reserved the pack counters below this one */
	uint8_t format;		/* the enum format_level of the daemon that wrote it */
	struct node_profile profile;
	struct etag etag;
};

struct node_records {
	VEC(struct node_record) list;
};

/* Takeover roots store their maps in the same form. */
void gc_root_encode(struct buf *out, const struct gc_root *gc_root);
void gc_roots_decode(struct reader *in, struct node_record *out);
void node_record_decode(struct reader *in, struct node_record *out);
/* A record that has been deleted is returned as retired, with nothing else in it. */
int node_record_get(struct bucket *bucket, uint64_t id, struct node_record *out, struct err *err);
/*
 * Replaces the version in record->etag, as object_swap does. If a write that would create the record has
 * failed, call node_record_guard before the next one.
 */
int node_record_swap(struct bucket *bucket, struct node_record *record, struct err *err);
/* Keeps the record from ever being deleted, because a write that would create it may land late. */
int node_record_guard(struct bucket *bucket, uint64_t id, struct err *err);
/*
 * For a record that may have just been created: if its id is that of a deleted record, this retires it again,
 * and fails with -ESTALE.
 */
int node_record_check_new(struct bucket *bucket, const struct node_record *record, struct err *err);
/* Deletes a retired node's record unless it has a guard. Two empty objects remember its id and its name. */
int node_record_delete(struct bucket *bucket, const struct node_record *record, struct err *err);
/* Whether node_record_delete has deleted a record with this id, or with this name. */
int node_id_was_retired(struct bucket *bucket, uint64_t id, bool *out, struct err *err);
int node_name_was_retired(struct bucket *bucket, const char *name, bool *out, struct err *err);
/* Whether `who` is the node's name, or its id in hex. These never wait. */
bool node_is_called(const char *name, uint64_t id, const char *who);
bool node_record_is_called(const struct node_record *record, const char *who);
bool node_record_key_parse(const char *key, uint64_t *id);
/* Reads every node's record, in the order of their ids. out starts empty, and cache may be NULL. */
int node_records_read(struct bucket *bucket, struct object_cache *cache, struct node_records *out,
		      struct err *err);
/* Returns NULL if there is none. It never waits. */
struct node_record *node_records_find(const struct node_records *records, uint64_t id);
void node_records_free(struct node_records *records);
