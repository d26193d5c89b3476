/* Describing volumes and their snapshots, for the other commands. */
#pragma once

#include "blkd/ops/ops.h"
#include "blkd/volume/lookup.h"

struct listed_snapshot {
	struct snapshot snapshot;
	bool durable;
};

/* A head and its snapshots, including this node's pending snapshot changes. A zeroed struct is empty. */
struct snapshot_list {
	struct head head;
	VEC(struct listed_snapshot) list;
};

/* May wait for the store. Free the list whatever the result. */
int snapshot_list_read(struct node *node, const char *name, struct snapshot_list *out, struct err *err);
void snapshot_list_free(struct snapshot_list *snapshots);
#define AUTO_SNAPSHOT_LIST __attribute__((cleanup(snapshot_list_free)))

/* Describes one snapshot of the volume `name`, whose attributes are attrs. Never waits. */
void describe_record(const struct node *node, const char *name, const struct attributes *attrs,
		     const struct listed_snapshot *record, struct item *out);
/* These describe a volume, by its head in the store or by this node's state of it. They never wait. */
void describe_head(const struct node *node, const char *name, const struct head *head, struct item *out);
void describe_local(const struct volume *volume, struct item *out);
/* The local volume with this name, unless it is still being acquired or created. */
struct volume *volume_find_shown(const struct node *node, const char *name);
