/*
 * A running collector may have read a head before a map moved into it, so it still has to see that map's GC
 * root. A collector that starts later will find the map in the head.
 */
#include "blkd/schema/released_roots.h"

#include "base/check.h"
#include "blkd/schema/collector_record.h"

int gc_root_compare(const void *a, const void *b)
{
	const struct block_addr *x = &((const struct gc_root *)a)->root.ptr.addr,
				*y = &((const struct gc_root *)b)->root.ptr.addr;

	return x->node != y->node ? compare_u64(x->node, y->node) : compare_u64(x->number, y->number);
}

int gc_roots_keep_released(struct bucket *bucket, const struct node_record *stored,
			   const struct node_record *needed, bool keeps_all, struct node_record *next,
			   struct err *err)
{
	size_t in_use = needed->gc_roots.len;
	struct collector collector;
	bool asked = false;

	for (size_t i = 0; i < stored->gc_roots.len; i++) {
		struct gc_root gc_root = stored->gc_roots.items[i];

		if (in_use &&
		    bsearch(&gc_root, needed->gc_roots.items, in_use, sizeof(gc_root), gc_root_compare))
			continue;
		if (!gc_root.released_in && keeps_all) {
			vec_push(&next->gc_roots, gc_root);
			continue;
		}
		if (!asked && collector_get(bucket, &collector, err) < 0)
			return err->code;
		asked = true;
		if (!collector.running || (gc_root.released_in && gc_root.released_in != collector.run))
			continue;
		COVER("a GC root was released while a collector ran");
		gc_root.released_in = collector.run;
		vec_push(&next->gc_roots, gc_root);
	}
	return 0;
}
