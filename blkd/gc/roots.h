/* Reads the collector's roots, which are heads, pins and holds, and marks from them. Its calls wait. */
#pragma once

#include "blkd/gc/collect.h"
#include "blkd/gc/mark.h"
#include "blkd/schema/node_record.h"

/* Zero, with the collection and marks.gc, is empty. */
struct roots {
	struct collection *collection;
	struct marks marks;
	struct store_reply heads;
	struct node_records nodes; /* by id, as first read. Their watermarks count. */
	struct node_records nodes_again, takeover_roots;
};

/* Returns rc. If that says that an object is damaged, it adds the remedy to err. */
int advise_restoring(int rc, struct err *err);
/* Appends every hold. */
int roots_read_takeovers(struct roots *roots, struct err *err);
/* into is roots->nodes or roots->nodes_again. */
int roots_read_records(struct roots *roots, struct node_records *into, struct err *err);
/* Reads every head, and yields a hash of their names and versions. Only the first call adds them as roots. */
int roots_read_heads(struct roots *roots, uint64_t *versions, struct err *err);
/*
 * Marks from the heads, and then from the pins and holds. Pins released before the run first_run do not
 * count. A page that is missing is passed over, with a warning, if no head reaches it.
 */
int roots_mark(struct roots *roots, uint64_t first_run, struct err *err);
/* Warns that a map is not whole in the store. origin is that of a pin or a hold, from the marks. */
void roots_warn_missing(struct roots *roots, const void *origin);
/* NULL if the node had no record at the first reading. */
struct node_record *roots_node(const struct roots *roots, uint64_t id);
void roots_free(struct roots *roots);
