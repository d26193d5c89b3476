/* Whether the node's commits reach the store, for operators and for placement. Nothing here waits. */
#pragma once

#include "blkd/volume/node.h"

struct standing {
	uint64_t failing_volumes;
	bool cannot_commit; /* the problem affects the whole node */
	struct err problem; /* code 0 if there is none */
};

/* A store that is only unreachable does not count as a problem here, because commits wait for it. */
struct standing node_standing(const struct node *node);
