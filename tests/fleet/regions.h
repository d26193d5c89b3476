/* Two regions, each with a MinIO of its own and one node. Use them in a rig_test. */
#pragma once

#include "tests/fleet/scene.h"
#include "tests/objstore/servers.h"

struct region {
	struct own_minio minio;
	struct node *node;
	const char *url;
};

/* How each region's node names the other's store. */
#define OTHER_STORE "s3://bucket?profile=other"

/* The regions, and their nodes, are called `one` and `two`. */
void regions_start(struct region *one, struct region *two);
/* Runs `blkctl place --json` over both. */
struct output regions_place(const struct region *one, const struct region *two, const char *const *args);
/* The names of the nodes in that output, best first, with a space after each. */
const char *ranked_nodes(struct output output);
/* The number of the latest snapshot of a series; 0 if there is none. */
int64_t series_number(struct node *node, const char *name);
