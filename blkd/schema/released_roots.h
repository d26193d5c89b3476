/* Rule 3 of docs/collection.md, for every writer of a node record: which released GC roots must stay in it.
 */
#pragma once

#include "blkd/schema/node_record.h"

/* Orders GC roots by the addresses of their maps, for qsort. */
int gc_root_compare(const void *a, const void *b);
/*
 * Adds to `next` the GC roots of `stored` that must stay although `needed` lacks them. The GC roots of
 * `needed` are sorted, and it may be `next` itself. With keeps_all, no GC root is newly released. May wait.
 */
int gc_roots_keep_released(struct bucket *bucket, const struct node_record *stored,
			   const struct node_record *needed, bool keeps_all, struct node_record *next,
			   struct err *err);
