/*
 * The volumes that this node has state for, and their snapshots that the store does not have yet. Each
 * has a note in the log, which callers put again after any change; the log must have room for that.
 */
#pragma once

#include "blkd/hot/trace.h"
#include "blkd/map/snapshot_index.h"
#include "blkd/schema/sandbox_parts.h"
#include "blkd/volume/node.h"

enum ownership {
	OWNERSHIP_UNCLAIMED, /* a fork that the store has not heard of */
	OWNERSHIP_CLAIMING,  /* its pending head may be on its way */
	OWNERSHIP_ACQUIRING, /* a head that makes this node the owner may be on its way; there is no tip yet
			      */
	OWNERSHIP_OWNED,
	OWNERSHIP_FENCED, /* local only, and read-only, under a generated name */
	OWNERSHIP_IMPORT, /* nameless and without a note */
};

/* A change to the index of snapshots that awaits a commit. */
struct snapshot_change {
	struct link link;
	struct table_link by_name;
	uint64_t key;
	struct volume *volume;
	struct layer *layer; /* NULL for a removal */
	bool offered;	     /* some commit may have carried it */
	struct snapshot snapshot;
};

struct attachment;

struct volume {
	struct node *node;
	struct layer *active; /* NULL while it is acquired or removed */
	enum ownership ownership;
	uint64_t changes, committed; /* counts, of writes and all else; it is clean when they are equal */
	uint64_t dirty_since_ns;
	uint64_t lsn;		 /* in the log, of its last write */
	uint64_t frozen_blocks;	 /* its own writes that are cut and not yet published */
	uint64_t uploaded_bytes; /* published, and not yet named by its head */
	uint64_t slice_round;	 /* in which a large write of its own last went on */
	uint64_t paced_until_ns; /* its writes have used up the time until then */
	struct attachment *attachment;
	struct trace trace;

	char name[NAME_SIZE];
	uint64_t key;
	struct table_link by_name;
	struct link link, sibling;
	struct forks *siblings; /* all that have its parent; NULL until it is first saved */
	unsigned refcount;
	unsigned users;		 /* commands that need it to stay owned */
	unsigned commit_waiters; /* commands in volume_wait_durable */
	struct waitq changed;

	struct head head; /* as last written, but with the `about` that the next commit will have */
	struct etag etag; /* empty until the head has been read or written */
	struct list snapshot_changes;
	char fenced_from[NAME_SIZE];
	bool ephemeral, detaching, removing;
	bool unreported; /* the command that made it still waits for its claim */
	bool gone;
	uint64_t vouching_write; /* its head is not written until the record's write of this number has landed
				  */
	bool was_in_claim;	 /* at the start, so a twin may have gone on to own its head */
	bool borrows_unconfirmed; /* it may have a map that came from an unconfirmed volume */
	bool unconfirmed; /* since the start, a twin of this node may still be able to write its head */

	/* A commit that has been sent. After a restart it is doubtful: it may have landed, or may yet. */
	bool commit_open, releasing, in_doubt;
	struct map_root open_root, open_index;
	uint64_t open_commit_id; /* 0 in a note of version 1 */

	bool wants_commit, wants_space, wants_takeover_cleared, committing;
	struct fair_ticket queued;
	struct timer timer;
	struct deadline deadline;
	uint64_t last_commit_ns, retry_ns, failures, rounds;
	struct err failure; /* of the last attempt; code 0 if that succeeded */
	struct list flushes;

	uint64_t auto_snapshot_lsn, auto_ns; /* as of the last automatic snapshot */
	uint64_t reserved_until_ns;	     /* of a sandbox snapshot; a reservation counts as a user */
	uint64_t spared_until_ns;	     /* from expiry, while its guest may reconnect */
	bool housekeeping, index_loaded;
};

/* It starts with one reference, which volume_drop ends. name is NULL for an import. */
struct volume *volume_new(struct node *node, const char *name, enum ownership ownership);
struct volume *volume_find(const struct node *node, const char *name);
void volume_rename(struct volume *volume, const char *name);
/* Forgets all that the node has of it. */
void volume_drop(struct volume *volume);
/* Lets go of its data and its edits. */
void volume_empty(struct volume *volume);

static inline struct volume *volume_incref(struct volume *volume)
{
	volume->refcount++;
	return volume;
}

void volume_decref(struct volume *volume);

static inline bool volume_is_dirty(const struct volume *volume)
{
	return volume->changes != volume->committed;
}

/* As layer_is_orphan. An orphan is soon fenced, and can never be committed. */
static inline bool volume_is_orphan(const struct volume *volume)
{
	return volume->key < volume->node->identity.first_seq;
}

/* Whether commands have to wait before they use it. */
static inline bool volume_is_in_transit(const struct volume *volume)
{
	return volume->ownership == OWNERSHIP_ACQUIRING || volume->unreported || volume->releasing ||
	       volume->removing;
}

void volume_save(struct volume *volume);
/* No commit that has been sent can land any more. */
void volume_close_commit(struct volume *volume);
/* Its state as of now: a held, frozen layer. */
struct layer *volume_freeze(struct volume *volume);
/* Goes on from a frozen layer, under the volume's present key. */
void volume_set_active(struct volume *volume, struct layer *from);

/* Takes over the hold on the layer. */
struct snapshot_change *snapshot_change_add(struct volume *volume, const struct snapshot *snapshot,
					    struct layer *layer);
/* The latest for the name. */
struct snapshot_change *snapshot_change_find(const struct volume *volume, const char *name);
void snapshot_change_drop(struct snapshot_change *change);
/* Counting the edits. It may be too high just after a restart. */
uint64_t volume_snapshot_count(const struct volume *volume);

/* Recovery: makes them from their notes. Whatever lacks its layer or volume is left out. */
struct restorer {
	struct layer *(*layer)(struct restorer *restorer, uint64_t id);
	struct volume *(*volume)(struct restorer *restorer, uint64_t key);
};

struct volume *volume_restore(struct node *node, uint64_t key, struct reader *record,
			      struct restorer *restorer);
bool snapshot_change_restore(uint64_t key, struct reader *record, struct restorer *restorer);
