/*
 * The head of a replica. It is an ordinary head, with two fields put to further use:
 *
 * - Its commit id has a mark. Any other writer draws a random id, so the mark shows that nobody has attached
 *   or changed the replica since a copy last wrote it.
 * - Its `request` is the fingerprint of the source's head, so two reads show that a replica is current.
 *
 * A copy owns the head from just before its commit until that lands, as a node would. So `retire`, and the
 * node's next copy after a kill, can find and fence a commit that may still land. Calls that take a bucket
 * may wait.
 */
#pragma once

#include "blkd/schema/heads.h"
#include "blkd/schema/node_record.h"

struct replica_head {
	struct head head;
	struct etag etag;
};

/* An odd sum of all that a copy with this key takes from the source's head. */
uint64_t replica_fingerprint(const struct head *source, uint64_t key_id);
/* Whether a copy wrote this head. Any other write of it would stop further copies. */
bool replica_is_marked(const struct head *head);
bool replica_is_current(const struct head *replica, uint64_t fingerprint);
/* Fails with -EEXIST, and names the remedy, unless a copy of the source may replace this head. */
int replica_check_replaceable(const char *name, const struct head *replica, const struct head *source,
			      uint64_t key_id, struct err *err);

/* Makes the record's node the owner, and leaves the maps as they are. -ESTALE if the head has changed. */
int replica_acquire(struct bucket *bucket, const char *name, struct replica_head *replica,
		    const struct head *copy, const struct node_record *owner, struct err *err);
/* Replaces an acquired head by `copy`, and gives it up. -ESTALE if somebody has taken it. */
int replica_commit(struct bucket *bucket, const char *name, struct replica_head *replica, struct head copy,
		   bool has_own_key, struct err *err);
/* Gives up every head that the node owns, so that none of its earlier commits can land. */
int replicas_release_all(struct bucket *bucket, uint64_t owner_id, struct err *err);
