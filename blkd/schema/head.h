/*
 * A head is the store's one object for a volume's name. It changes only by a conditional write and is
 * never deleted, so a stale writer cannot win. The calls that take a bucket wait.
 */
#pragma once

#include "blkd/schema/object.h"
#include "blkd/schema/page.h"
#include "blkd/types.h"

#define HEADS_PREFIX "heads/"

enum head_state {
	HEAD_LIVE,
	HEAD_PENDING, /* the name is claimed, and there is no commit yet */
	HEAD_TOMBSTONE,
};

/* What a volume is, apart from its data. */
struct attributes {
	struct id id;
	struct id parent_id; /* what it was forked from */
	char parent[REF_SIZE];
	struct id basis_id; /* the snapshot of its own that it last took or rolled back to */
	char basis[NAME_SIZE];
	uint64_t size_bytes, created_unix_ns;
	uint64_t request; /* a hash of the request id that made it, or 0 */
	struct settings settings;
	bool is_sandbox; /* see parts.h */
};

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
	uint64_t committed_unix_ns;
	struct map_root root, snapshots;
	struct map_root hot; /* see blkd/schema/hot_set.h */
	uint64_t snapshot_count;
};

void head_encode(struct buf *out, const struct head *head);
void head_decode(struct reader *in, struct head *out);

/* An absent head comes back as a tombstone of epoch 0, with an empty etag. etag may be NULL. */
int head_get(struct bucket *bucket, const char *name, struct head *out, struct etag *etag, struct err *err);
/* Gives the head its next serial and a new commit id, and swaps it in. */
int head_swap(struct bucket *bucket, const char *name, struct head *head, struct etag *etag, struct err *err);
/* Likewise, with a commit id that the caller can recognise later. */
int head_swap_as(struct bucket *bucket, const char *name, struct head *head, uint64_t commit_id,
		 struct etag *etag, struct err *err);
/*
 * Takes the head from an owner that can commit no more, and removes it if it is pending. Returns 1 if it did,
 * with *before as the head was, and 0 if that node does not own it.
 */
int head_take_from(struct bucket *bucket, const char *name, uint64_t owner_id, struct head *before,
		   struct err *err);
/* Every name that has a head, tombstones too, sorted. Each key in out->objects is cut down to the name. */
int heads_list(struct bucket *bucket, const char *prefix, struct store_reply *out, struct err *err);

enum item_state head_item_state(const struct head *head);

/* Starts a new epoch, with no owner. */
void head_next_epoch(struct head *head);
/* Starts a new epoch for a new volume, in place of a tombstone. */
void head_succeed(struct head *head, const struct head *tombstone);
/* Keeps only what later volumes of the name, and a former owner, need. */
void head_make_tombstone(struct head *head);
/* Whether the owner of an earlier epoch gave the volume up itself. */
bool head_was_released(const struct head *head, uint64_t epoch);
