/*
 * Opens the data that a REF names, whether this node holds it or only the store does. Every call with an err
 * may wait.
 */
#pragma once

#include "blkd/volume/lookup.h"

/*
 * Finds a snapshot of a volume that the node holds. If the store does not have it yet, *change is set, and is
 * valid until the next wait.
 */
int volume_find_snapshot(struct volume *volume, const char *name, struct snapshot *out,
			 struct snapshot_change **change, struct err *err);
/* Visits all snapshots of the volume, in no order. */
int volume_each_snapshot(struct volume *volume,
			 void (*visit)(void *arg, const struct snapshot *snapshot, bool durable), void *arg,
			 struct err *err);

/* What placement needs of the head that a REF was found in. */
struct head_facts {
	struct id id;
	uint64_t epoch, owner_id, committed_unix_ns, series_epoch;
	char owner[NAME_SIZE];
	bool is_replica; /* a copy wrote it, and nothing has changed it since */
	bool is_running; /* it is a series whose writer has not stopped */
};

/* The data of a REF at one instant. */
struct source {
	struct node *node;
	struct layer *layer;
	struct id id;
	uint64_t size_bytes, key_id, taken_unix_ns;
	enum durability durability;
	uint64_t lineage;
	bool no_dedup;
	struct disk_policy policy;
	char labels[LABELS_SIZE];
	struct map_root hot;
	bool is_unconfirmed; /* its map may be that of an unconfirmed volume; see confirm_check_borrower */
	struct head_facts head;
	struct layer loose;
};

enum source_use {
	SOURCE_PROTECTED,   /* safe from the collector, which may take a write of the node's record */
	SOURCE_UNPROTECTED, /* a read may fail if the REF is removed and collected meanwhile */
};

int source_open(struct node *node, const struct ref_name *ref, enum source_use use, struct source *out,
		struct err *err);
/* The same, but if the store is away, a REF that is pinned in the cache opens as the node last saw it. */
int source_open_template(struct node *node, const struct ref_name *ref, enum source_use use,
			 struct source *out, struct err *err);
/* The source may be zeroed, or may have failed to open. */
void source_close(struct source *source);

#define AUTO_SOURCE __attribute__((cleanup(source_close)))
