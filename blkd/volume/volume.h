/*
 * The volumes that this node has state for: those that it owns, is taking or has lost, and forks that the
 * store has not heard of. They belong to the loop's thread.
 *
 * Each has a catalogue record, which whoever changes the volume puts again with volume_save. That needs a
 * log reservation, and so do the calls here that save or erase the record themselves.
 */
#pragma once

#include "blkd/hot/trace.h"
#include "blkd/map/snapshot_index.h"
#include "blkd/schema/sandbox_parts.h"
#include "blkd/volume/node.h"
#include "blkd/volume/state.h"

/* What a volume's committer has been asked to do, beside the checkpoints that come by the clock. */
enum volume_work {
	WANT_COMMIT = 1 << 0,		/* commit now; with no changes, check that the head is still ours */
	WANT_SPACE = 1 << 1,		/* upload now, to free room in the log */
	WANT_TAKEOVER_CLEARED = 1 << 2, /* it was fenced: delete the takeover root that the new owner left */
	WANT_HEAD_CONFIRMED = 1 << 3,	/* since the start, a twin may still be able to write its head */
	WANT_SOURCE_CONFIRMED = 1 << 4, /* it may share a map with a volume that has WANT_HEAD_CONFIRMED */
};

struct attachment;

/*
 * What a command that waits for the store holds. The ticket is served at the end of a round in which both
 * have come true: the store has `changes`, and a request for the head that began after the ticket was issued
 * has shown that this node still owns the volume.
 */
struct ticket {
	uint64_t changes;
	uint64_t number;
};

/* The scheduling of one volume's commits, which committer.c does. */
struct committer {
	struct round *round; /* NULL unless the committer's fiber is running */
	struct fair_ticket queued;
	struct timer timer;
	struct deadline deadline; /* cancelled to interrupt the present step */
	uint64_t last_commit_ns, retry_ns, failures;
	uint64_t tickets_issued;
	uint64_t tickets_checked; /* those issued before the last successful request for the head */
	struct ticket served;	  /* how far the rounds that have ended have got */
	unsigned waiters;	  /* commands in volume_wait_durable */
	struct list flushes;	  /* of struct store_flush, oldest first */
};

/* What the commands that run by the clock remember of a volume. Times are on the loop's clock. */
struct upkeep {
	uint64_t auto_snapshot_lsn, auto_snapshot_ns; /* as of the last automatic snapshot */
	uint64_t reserved_until_ns; /* a sandbox snapshot's name is reserved, which counts as a user */
	uint64_t spared_until_ns;   /* it does not expire before then, as its guest may reconnect */
	bool is_busy;		    /* an automatic snapshot or an expiry is under way */
	bool index_loaded;	    /* its snapshot index has been fetched ahead of need */
};

/* A volume's part in a handover; see docs/migration.md. */
struct handover {
	bool is_copying_ahead;	    /* a `handover` command is waiting for the guest to stop */
	uint64_t dirty_limit_bytes; /* by which that command makes each checkpoint smaller; 0 for none */
	/*
	 * Whom the volume's release will name. After a claim it is this node, until the standby attachment
	 * has the volume, so that a release in between does not let a third node in.
	 */
	struct successor successor;
};

struct volume {
	struct node *node;
	struct volume_state state;     /* only volume_move changes it */
	unsigned wanted;	       /* a set of enum volume_work */
	struct layer *active;	       /* NULL while it is being acquired or removed */
	struct attachment *attachment; /* the writable one, or NULL */
	const char *import_name;       /* the name that an import is to get, while that runs; or NULL */
	struct layer *base; /* of an import that shares blocks with one; the import has the reference */

	/* Every write and every other change counts one. The store has all of them when the two are equal. */
	uint64_t changes, committed;
	uint64_t dirty_since_ns;
	uint64_t lsn;		 /* the log position of its last write */
	uint64_t frozen_blocks;	 /* its own writes that are frozen and not yet published */
	uint64_t uploaded_bytes; /* published, but not yet named by its head */
	uint64_t slice_turn;	 /* the last turn in which one of its large writes appended a slice */
	struct {
		uint64_t until_ns; /* while its writes are slowed, they have used up the time until then */
		uint64_t own_blocks, added_blocks; /* in the log before its last write, and in that write */
	} paced;
	struct trace trace; /* its guest's first reads, from which its hot set is made */

	char name[NAME_SIZE];
	char fenced_from[NAME_SIZE]; /* its name before it was fenced, or empty */
	bool ephemeral;		     /* it is committed only on demand, or for the sake of its snapshots */
	bool was_never_shown;	     /* it is being removed, and no command has reported it */
	uint64_t key;		     /* of its catalogue record */
	struct table_link by_name;
	struct link link, sibling, in_doubt, unconfirmed; /* in the node's lists */
	struct forks *siblings; /* all that have its parent; NULL until it is first saved */
	unsigned refcount;
	unsigned users;	      /* commands that need it to stay owned */
	struct waitq changed; /* woken when it is owned, reported, fenced or dropped, and after a round */

	struct head head; /* as last written, but with the attributes that the next commit will have */
	struct etag etag; /* empty until the head has been read or written */
	struct list snapshot_changes;
	struct open_commit open_commit;
	uint64_t vouching_write; /* see own_record_want_vouching */
	struct err failure;	 /* of its committer's last round; code 0 if that succeeded */

	struct committer committer;
	struct upkeep upkeep;
	struct handover handover;
};

/* It starts with one reference, which volume_drop ends. name is NULL for an import. */
struct volume *volume_new(struct node *node, const char *name, enum ownership ownership, enum life life);
/* The same for a volume that has never been committed. Its head is pending, and names this node as owner. */
struct volume *volume_new_pending(struct node *node, const char *name, struct volume_state state,
				  const struct attributes *attrs);
/* The only way to change a volume's state. It aborts if the move is not in the table of state.c. */
void volume_move(struct volume *volume, enum volume_move move);
/* Add to and take from the wanted work. A caller that adds some then calls committer_review. */
void volume_want(struct volume *volume, unsigned work);
void volume_unwant(struct volume *volume, unsigned work);
/* Ends LIFE_CREATING, unless fencing or a refused claim has ended it, and wakes the commands that waited. */
void volume_report(struct volume *volume);
struct volume *volume_find(const struct node *node, const char *name);
void volume_rename(struct volume *volume, const char *name);
/* Erases the volume's record and frees all that the node has of it. It must not be attached. */
void volume_drop(struct volume *volume);
/* Drops the volume's data and its pending snapshot changes, and saves it. */
void volume_empty(struct volume *volume);

static inline struct volume *volume_incref(struct volume *volume)
{
	volume->refcount++;
	return volume;
}

void volume_decref(struct volume *volume);

static inline bool volume_is_gone(const struct volume *volume)
{
	return volume->state.life == LIFE_GONE;
}

static inline bool volume_is_removing(const struct volume *volume)
{
	return volume->state.life == LIFE_REMOVING;
}

static inline bool volume_is_fenced(const struct volume *volume)
{
	return volume->state.ownership == OWNERSHIP_FENCED;
}

/* Whether the node is writing the head that would make it the owner. */
static inline bool volume_is_being_taken(const struct volume *volume)
{
	return volume->state.ownership == OWNERSHIP_CLAIMING ||
	       volume->state.ownership == OWNERSHIP_ACQUIRING;
}

/* Whether it has a head in the store, or is to get one. */
static inline bool volume_has_head(const struct volume *volume)
{
	return !volume_is_fenced(volume) && volume->state.ownership != OWNERSHIP_IMPORT;
}

/* Whether it has a head that confirm.h has yet to check. */
static inline bool volume_is_unconfirmed(const struct volume *volume)
{
	return volume->wanted & WANT_HEAD_CONFIRMED && volume->state.ownership == OWNERSHIP_OWNED;
}

static inline bool volume_is_unused(const struct volume *volume)
{
	return !volume->attachment && !volume->users;
}

static inline bool volume_is_dirty(const struct volume *volume)
{
	return volume->changes != volume->committed;
}

/* Whether the node held it under an id that it has lost. An orphan is soon fenced, and is never committed. */
static inline bool volume_is_orphan(const struct volume *volume)
{
	return volume->key < volume->node->identity.first_seq;
}

/* Whether it is arriving or leaving, so that commands have to wait before they use it. */
static inline bool volume_is_in_transit(const struct volume *volume)
{
	return volume->state.ownership == OWNERSHIP_ACQUIRING || volume->state.life == LIFE_CREATING ||
	       commit_releases(volume->state.commit) || volume_is_removing(volume) ||
	       volume->handover.successor.id;
}

void volume_save(struct volume *volume);
/* Returns the volume's present data as a frozen layer, with a reference. It may save the volume. */
struct layer *volume_freeze(struct volume *volume);
/* Adds the blocks that publishing the layer did not upload to the volume's count, unless another has. */
void volume_count_shared(struct volume *volume, struct layer *layer);
/* Gives the volume a new active layer on top of `from`, under its present encryption key, and saves it. */
void volume_set_active(struct volume *volume, struct layer *from);

/* Makes a volume from its catalogue record. Returns NULL if the record makes no sense. */
struct volume *volume_restore(struct node *node, const struct saved *record, struct layer *active);
