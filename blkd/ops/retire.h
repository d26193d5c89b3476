/*
 * `retire`: releases a dead node's volumes, GC roots and takeover roots. ops.h says how commands run and
 * fail.
 */
#pragma once

#include "base/mem.h"
#include "blkd/gc/warnings.h"
#include "blkd/ops/ops.h"

struct retire_report {
	bool was_retired; /* before this command */
	uint64_t released_volumes;
	VEC(struct ref_name) deleted; /* released volumes of which the store had only the name */
	struct warnings warnings;
};

/*
 * `who` is a node's name, or its id in 16 hex digits. Once a node has been retired, its name means that node
 * and never a successor with the same name, so the command is safe to repeat. Free the report whatever the
 * result.
 */
int ops_retire_node(struct node *node, const char *who, struct retire_report *out, struct err *err);
void retire_report_free(struct retire_report *report);
