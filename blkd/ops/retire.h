/* `retire`: gives up a dead node's volumes, pins and holds. It is a command like those of ops.h. */
#pragma once

#include "base/mem.h"
#include "blkd/gc/warnings.h"
#include "blkd/ops/ops.h"

struct retire_report {
	bool was_retired; /* before this command */
	uint64_t released_volumes;
	VEC(struct ref_name) deleted; /* of those, the pending ones: the store had only their names */
	struct warnings warnings;
};

/*
 * who is a node's name, or its id in 16 hex digits. Once a node of some name is retired, the name means that
 * node and never a successor, so the command can be repeated. Free the report whatever the result.
 */
int ops_retire_node(struct node *node, const char *who, struct retire_report *out, struct err *err);
void retire_report_free(struct retire_report *report);
