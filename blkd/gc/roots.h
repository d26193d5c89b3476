/*
 * Reads all that keeps data alive, which is heads, GC roots and takeover roots, and marks from them. The
 * calls that take an err may wait for the store.
 */
#pragma once

#include "blkd/gc/collect.h"
#include "blkd/gc/mark.h"
#include "blkd/schema/node_record.h"

/* The caller sets collection and marks, and zeroes the rest. */
struct roots {
	struct collection *collection;
	struct marks marks;
	struct store_reply heads;  /* the volumes' names, which the marks point at as origins */
	struct node_records nodes; /* the first reading, by id, whose watermarks are the ones that count */
	struct node_records nodes_again, takeover_roots;
};

/* Returns rc. If that says that an object is damaged, it adds to err the advice to restore the object. */
int advise_restoring(int rc, struct err *err);
/* Appends to roots->takeover_roots, so the results of both readings count. */
int roots_read_takeovers(struct roots *roots, struct err *err);
/* into is roots->nodes or roots->nodes_again. */
int roots_read_records(struct roots *roots, struct node_records *into, struct err *err);
/*
 * Reads every head. Only the first call adds their maps to the marks. Unless versions is NULL, it receives a
 * hash of the heads' names and ETags.
 */
int roots_read_heads(struct roots *roots, uint64_t *versions, struct err *err);
/*
 * Marks from the heads, and then from the GC roots and takeover roots. GC roots that were released before the
 * run numbered first_run do not count. A missing page that no head reaches is passed over with a warning.
 */
int roots_mark(struct roots *roots, uint64_t first_run, struct err *err);
/*
 * Warns that part of a map is missing. origin is the one that the marks have for a GC root or takeover root.
 */
void roots_warn_missing(struct roots *roots, const void *origin);
/* NULL if the node had no record at the first reading. */
struct node_record *roots_node(const struct roots *roots, uint64_t id);
void roots_free(struct roots *roots);
