/*
 * Reads all that keeps data alive, which is heads, GC roots and takeover roots, and marks from them. The
 * calls that take an err may wait for the store.
 */
#pragma once

#include "blkd/gc/collect.h"
#include "blkd/gc/trace.h"
#include "blkd/schema/node_record.h"

struct recordless_node {
	uint64_t id;
	bool was_retired;
};

/* The caller sets collection, and the tracer's gc, inventory, spacing and on_progress. It zeroes the rest. */
struct roots {
	struct collection *collection;
	struct tracer tracer;
	bool reports_heads; /* the collection gets the expired volumes and the tombstones */
	VEC(char *) names;  /* of the volumes whose maps are in the tracer's backlog, as their origins */
	struct node_records nodes; /* the first reading, by id, whose watermarks are the ones that count */
	struct node_records nodes_again, takeover_roots;
	bool knows_every_node; /* both readings are done, and no record came and went between them */
	VEC(struct recordless_node) recordless; /* by id, once marking has ended */
	const struct node_record *last_warned;
};

/* Returns rc. If that says that an object is damaged, it adds to err the advice to restore the object. */
int advise_restoring(int rc, struct err *err);
/* Appends to roots->takeover_roots, so the results of both readings count. */
int roots_read_takeovers(struct roots *roots, struct err *err);
/* into is roots->nodes or roots->nodes_again. */
int roots_read_records(struct roots *roots, struct node_records *into, struct err *err);
/* Reads every head, and yields a hash of their names and versions. */
int roots_hash_heads(struct roots *roots, uint64_t *versions, struct err *err);
/*
 * Does the same, and adds the heads' maps to the tracer. Whenever they fill their share of the memory, it
 * follows them. So the inventory must have been read. versions may be NULL.
 */
int roots_read_heads(struct roots *roots, uint64_t *versions, struct err *err);
/*
 * Marks from the remaining heads, and then from the GC roots and takeover roots. GC roots that were released
 * before the run numbered first_run do not count. A missing page that no head reaches is passed over with a
 * warning. It leaves the inventory sorted.
 */
int roots_mark(struct roots *roots, uint64_t first_run, struct err *err);
/* NULL if the node had no record at the first reading. */
struct node_record *roots_node(const struct roots *roots, uint64_t id);
/* Whether the pack may be an upload that no head names yet. */
bool roots_spare_as_new(const struct roots *roots, struct pack_id id);
void roots_free(struct roots *roots);
