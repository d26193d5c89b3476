/*
 * The collector's record in the store. A run writes it to tell the nodes that it is under way, and to learn
 * whether another run has taken over. docs/collection.md has the protocol. Both calls may wait.
 */
#pragma once

#include "blkd/schema/node_record.h"

struct collector {
	uint64_t run; /* the number of the latest run */
	bool running;
	bool compacting; /* writes of forwarding objects, by this run or an earlier one, may still land */
	uint64_t written_unix_ns;
	struct etag etag;
};

/* An absent record is returned as run 0, not running. */
int collector_get(struct bucket *bucket, struct collector *out, struct err *err);
/* Replaces the version in collector->etag, as object_swap does. */
int collector_swap(struct bucket *bucket, struct collector *collector, struct err *err);
