/* Listing and describing a volume's snapshots, for the other commands. */
#pragma once

#include "blkd/ops/ops.h"
#include "blkd/volume/lookup.h"

struct roster_entry {
	struct snapshot snapshot;
	bool durable;
};

/* A head and its snapshots, including this node's pending snapshot changes. A zeroed struct is empty. */
struct roster {
	struct head head;
	VEC(struct roster_entry) list;
};

/* May wait for the store. Free the list whatever the result. */
int roster_read(struct node *node, const char *name, struct roster *out, struct err *err);
void roster_free(struct roster *roster);
#define AUTO_ROSTER __attribute__((cleanup(roster_free)))

/* Describes one snapshot of the volume `name`, whose attributes are attrs. Never waits. */
void describe_record(const struct node *node, const char *name, const struct attributes *attrs,
		     const struct roster_entry *record, struct item *out);
