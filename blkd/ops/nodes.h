/* `nodes`: what the store knows of each node. ops.h says how commands run and fail. */
#pragma once

#include "blkd/ops/ops.h"
#include "blkd/schema/node_record.h"

struct node_item {
	uint64_t id;
	char name[NAME_SIZE];
	enum record_state state;
	struct node_profile profile;
	bool is_self;
	uint64_t volumes, attached_volumes; /* whose heads name it as the owner */
	uint64_t written_unix_ns;	    /* the latest write of its record or of those heads */
};

struct node_items {
	VEC(struct node_item) list;
};

/* Lists the nodes in order of name. The caller frees out->list.items, whatever the result. */
int ops_nodes(struct node *node, struct node_items *out, struct err *err);
