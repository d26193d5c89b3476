/*
 * A head is the store's one object for a volume's name: it says who owns the volume and where its maps are.
 * It changes only by a conditional write and is never deleted, so a writer that has been overtaken cannot
 * win. The calls that take a bucket may wait.
 */
#pragma once

#include "blkd/schema/object.h"
#include "blkd/schema/page.h"
#include "blkd/types.h"

#define HEADS_PREFIX "heads/"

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
	uint64_t request; /* a hash of the request id that made it, or 0 */
	struct settings settings;
	bool is_sandbox; /* see sandbox_parts.h */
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
	struct map_root root, snapshots; /* the map of the data, and the index of snapshots */
	struct map_root hot;		 /* see blkd/schema/hot_set.h */
	uint64_t snapshot_count;
};

/* The body alone, without magic, version and checksum. Catalogue records contain it too. */
void head_encode(struct buf *out, const struct head *head);
void head_decode(struct reader *in, struct head *out);

/* An absent head is returned as a tombstone of epoch 0, with an empty etag. etag may be NULL. */
int head_get(struct bucket *bucket, const char *name, struct head *out, struct etag *etag, struct err *err);
/* Gives the head its next serial and a new commit id, and writes it as object_swap does. */
int head_swap(struct bucket *bucket, const char *name, struct head *head, struct etag *etag, struct err *err);
/* As head_swap, but the caller chooses the commit id, so that it can recognise the write later. */
int head_swap_as(struct bucket *bucket, const char *name, struct head *head, uint64_t commit_id,
		 struct etag *etag, struct err *err);
/*
 * Takes a head from an owner that can no longer commit, and turns a pending one into a tombstone. Returns 1
 * if it did, with the former head in *before, and 0 if that node is not the owner.
 */
int head_take_from(struct bucket *bucket, const char *name, uint64_t owner_id, struct head *before,
		   struct err *err);
/*
 * Lists the names with this prefix that have a head, even a tombstone, in order. Each key in out->objects is
 * reduced to the name.
 */
int heads_list(struct bucket *bucket, const char *prefix, struct store_reply *out, struct err *err);

enum item_state head_item_state(const struct head *head);

/* Starts a new epoch with no owner. If the head had an owner, its epoch is recorded as ended by force. */
void head_next_epoch(struct head *head);
/* Gives a new volume's head the epoch and the serial that follow those of the name's tombstone. */
void head_succeed(struct head *head, const struct head *tombstone);
/* Clears all but what a later volume of the same name, or a former owner, needs. */
void head_make_tombstone(struct head *head);
/* Whether that epoch's owner released the volume itself. False if the epoch is too old to tell. */
bool head_was_released(const struct head *head, uint64_t epoch);
