/* From a name to something that a command can work on. Every call that takes an err may wait. */
#pragma once

#include "blkd/volume/change.h"

int no_such_ref(const struct ref_name *ref, struct err *err);
int no_such_volume(const char *name, struct err *err);

struct owner_text {
	char text[NAME_SIZE + 64];
};

/* "node NAME"; or, for a namesake of this node such as the host before it was rebuilt, its id too. */
struct owner_text owner_text(const struct node *node, const char *owner, uint64_t owner_id);
/* -EBUSY, with a sentence that says which node has the head and what to do. */
int refuse_foreign_head(const struct node *node, const char *name, const struct head *head, struct err *err);
/* -ENOENT for a tombstone. */
int head_get_live(struct node *node, const char *name, struct head *out, struct etag *etag, struct err *err);

/* Waits out any change of ownership. *out is NULL if the node has no such volume. */
int volume_lookup(struct node *node, const char *name, struct volume **out, struct err *err);

/* How `attach` takes a volume, and what it found. */
struct takeover {
	bool force, has_if_epoch;
	uint64_t if_epoch;
	char fenced_node[NAME_SIZE];
};

/* Makes the volume this node's, until volume_done. takeover may be NULL. */
int volume_use(struct node *node, const char *name, struct takeover *takeover, struct volume **out,
	       struct err *err);
/* Likewise, but it refuses a sandbox snapshot. */
int volume_use_disk(struct node *node, const char *name, struct takeover *takeover, struct volume **out,
		    struct err *err);
void volume_done(struct volume *volume);
/* Waits for room in the log, and checks that the volume can still be changed. */
int volume_ready(struct volume *volume, struct err *err);
/* Ends a command that changed it: the change is then durable here, and if nobody uses the volume, in the
 * store. */
int volume_conclude(struct volume *volume, int rc, struct err *err);

/* A snapshot of a local volume. *edit is set if it is not durable yet, and is valid until the next wait. */
int volume_find_snapshot(struct volume *volume, const char *name, struct snapshot *out,
			 struct snapshot_change **change, struct err *err);
/* All of them, in no order. */
int volume_each_snapshot(struct volume *volume,
			 void (*visit)(void *arg, const struct snapshot *snapshot, bool durable), void *arg,
			 struct err *err);

/* One instant of a REF. */
struct source {
	struct node *node;
	struct layer *layer;
	struct id id;
	uint64_t size_bytes, key_id, taken_unix_ns;
	enum durability durability;
	struct map_root hot;
	bool is_unconfirmed; /* see confirm_check_borrower */
	struct layer loose;
};

enum source_use {
	SOURCE_PROTECTED,   /* safe from the collector, which for another node's takes a write to the store */
	SOURCE_UNPROTECTED, /* not so; a read may fail if the REF is removed meanwhile */
};

int source_open(struct node *node, const struct ref_name *ref, enum source_use use, struct source *out,
		struct err *err);
/* Likewise, but if the store is away, a REF that is pinned in the cache opens as the node last saw it. */
int source_open_template(struct node *node, const struct ref_name *ref, enum source_use use,
			 struct source *out, struct err *err);
/* Takes one that is zeroed or failed to open too. */
void source_close(struct source *source);

#define AUTO_SOURCE __attribute__((cleanup(source_close)))
