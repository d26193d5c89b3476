/* The collector's record, by which a run tells the nodes that it is under way. */
#pragma once

#include "blkd/schema/node_record.h"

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
