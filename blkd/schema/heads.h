/* Reads, writes and lists the heads in the store. Every call may wait. */
#pragma once

#include "blkd/schema/head.h"
#include "blkd/schema/object.h"

#define HEADS_PREFIX "heads/"

/* What the size of a head in a listing shows. */
enum listed_head {
	LISTED_UNKNOWN, /* it has to be read, and may prove to be a tombstone */
	LISTED_TOMBSTONE,
	LISTED_FINAL, /* a tombstone that is being deleted, and that nobody may replace */
};

/* These three never wait. The first returns NULL unless the key is a head's. */
const char *head_name_of(const char *key);
enum listed_head head_listed_as(const struct store_object *object);
int head_open(const struct buf *bytes, const char *key, struct head *out, struct err *err);

/* An absent head or a final tombstone yields a tombstone of epoch 0 and an empty etag, which may be NULL. */
int head_get(struct bucket *bucket, const char *name, struct head *out, struct etag *etag, struct err *err);
/*
 * Gives the head its next serial and a new commit id, and writes it as object_swap does. Fails with -EEXIST
 * if a final tombstone stays in the way. After any failure but that and -ESTALE the write may land yet, so
 * put a guard before the same volume's head is written again.
 */
int head_swap(struct bucket *bucket, const char *name, struct head *head, struct etag *etag, struct err *err);
/*
 * As head_swap, but the caller chooses the commit id, so that it can recognise the write later. Unless
 * was_refused is NULL, it tells whether the store's answer shows that the write has not landed and will not.
 */
int head_swap_as(struct bucket *bucket, const char *name, struct head *head, uint64_t commit_id,
		 struct etag *etag, bool *was_refused, struct err *err);
/* Replaces the head of a volume that is not on this node by a tombstone, as head_swap does. */
int head_remove(struct bucket *bucket, const char *name, struct head *head, struct etag *etag,
		struct err *err);
/*
 * The two ways to delete the tombstone with this ETag: where the store can do that by a condition, and else
 * for a generated name. Both fail with -ESTALE if it has been replaced.
 */
int head_delete_if_match(struct bucket *bucket, const char *name, const struct etag *etag, struct err *err);
int head_delete_finally(struct bucket *bucket, const char *name, const struct etag *etag, struct err *err);
/*
 * Takes a head from an owner that can no longer commit, and turns a pending one into a tombstone. Returns 1
 * if it did, with the former head in *before, and 0 if that node is not the owner.
 */
int head_take_from(struct bucket *bucket, const char *name, uint64_t owner_id, struct head *before,
		   struct err *err);
/*
 * Lists the names with this prefix in order, but for those whose heads are plainly tombstones. Each key in
 * out->objects is reduced to the name.
 */
int heads_list(struct bucket *bucket, const char *prefix, struct store_reply *out, struct err *err);
