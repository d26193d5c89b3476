/*
 * A head is the store's one object for a volume's name: it says who owns the volume and where its maps are.
 * It changes only by a conditional write, so a writer that has been overtaken cannot win. heads.h has the
 * calls that reach the store.
 */
#pragma once

#include "blkd/schema/page.h"
#include "blkd/types.h"

enum head_state {
	HEAD_LIVE,
	HEAD_PENDING, /* the name is claimed, and there is no commit yet */
	/* The volume was removed. */
	HEAD_TOMBSTONE,
};

/* What a volume is, apart from its data. */
struct attributes {
	struct id id;
	struct id parent_id; /* the volume or snapshot that it was forked from */
	char parent[REF_SIZE];
	struct id basis_id; /* the volume's own snapshot that it last took, or was rolled back to */
	char basis[NAME_SIZE];
	uint64_t size_bytes, created_unix_ns;
	uint64_t request; /* an odd hash of the request id that made it, or 0 */
	struct settings settings;
	bool is_sandbox;	     /* see sandbox_parts.h */
	uint64_t deduplicated_bytes; /* what it has not had to upload, since it was made */
};

/* The lineage in which the volume shares blocks, or 0 if it shares none. */
static inline uint64_t attributes_sharing_lineage(const struct attributes *attrs)
{
	return attrs->settings.no_dedup ? 0 : id_lineage(attrs->id);
}

struct head {
	enum head_state state;
	struct attributes attrs;
	uint64_t epoch;		/* rises with each new owner of the name */
	uint64_t fenced_epochs; /* bit i: epoch - 1 - i was ended by force, not by its owner */
	uint64_t serial;	/* rises with each write */
	uint64_t commit_id;	/* random, so that no two writes have the same bytes */
	uint64_t owner_id;	/* 0 for none */
	char owner[NAME_SIZE];
	bool attached;
	/*
	 * During a handover, the node that may take the volume back; else 0. The claim that ends an offer
	 * puts the claimant here, until its first commit. So a claim that lands late can be recognised.
	 */
	uint64_t offered_by;
	uint64_t committed_unix_ns;
	struct map_root root, snapshots; /* the map of the data, and the index of snapshots */
	struct map_root hot;		 /* see blkd/schema/hot_set.h */
	uint64_t snapshot_count;
};

/* Whether the head is an offer: it names a successor as the owner, but no node holds the volume. */
static inline bool head_is_offer(const struct head *head)
{
	return head->offered_by && head->offered_by != head->owner_id;
}

/* The node that a volume is being handed to. */
struct successor {
	uint64_t id; /* 0 for none */
	char name[NAME_SIZE];
	bool has_guest; /* a front end was connected, so the volume goes wherever its guest runs next */
};

/* The body alone, without magic, version and checksum. Catalogue records contain it too. */
void head_encode(struct buf *out, const struct head *head);
void head_decode(struct reader *in, struct head *out);
/* The body of the object in the store, which may have further fields at its end. */
void head_encode_stored(struct buf *out, const struct head *head);
void head_decode_stored(struct reader *in, struct head *out);

enum item_state head_item_state(const struct head *head);

/* Starts a new epoch with no owner. If a node held the volume, its epoch is recorded as ended by force. */
void head_next_epoch(struct head *head);
/* Turns the owner's head into a release. If there is a successor, that is an offer, in a new epoch. */
void head_release(struct head *head, const struct successor *successor);
/* Gives a new volume's head the epoch and the serial that follow those of the name's tombstone. */
void head_succeed(struct head *head, const struct head *tombstone);
/* Clears all but what a later volume of the same name, or a former owner, needs. */
void head_make_tombstone(struct head *head);
/* Whether that epoch's owner released the volume itself. False if the epoch is too old to tell. */
bool head_was_released(const struct head *head, uint64_t epoch);
