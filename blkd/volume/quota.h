/*
 * Tenants' quotas: how many volumes and sandbox snapshots have a tenant's prefix, and the sum of their sizes.
 * A command holds a name at its size before it makes or grows the volume, so that commands which run side by
 * side cannot pass a quota together. Names that belong to no tenant cost nothing. Only the owner thread calls
 * these functions.
 */
#pragma once

#include "blkd/volume/volume.h"

/* The names that one command holds. It starts zeroed but for the first group. */
struct quota_hold {
	struct node *node;
	bool is_ephemeral; /* the store is not asked for the names, so it may have them as well */
	bool is_urgent;	   /* the command does not otherwise wait for the store, so an old count will do */

	VEC(struct quota_entry *) entries;
};

/*
 * Holds each of the names at size_bytes, or fails with -EDQUOT. A name that is counted at that size already
 * always succeeds. It may wait for the tenant's names to be counted, but not through an outage.
 */
int quota_hold_many(struct quota_hold *hold, char (*names)[NAME_SIZE], size_t count, uint64_t size_bytes,
		    struct err *err);
int quota_hold(struct quota_hold *hold, const char *name, uint64_t size_bytes, struct err *err);
/* The same for a volume that is to get this size. It does nothing unless that is larger. */
int quota_hold_growth(struct quota_hold *hold, const struct volume *volume, uint64_t size_bytes,
		      struct err *err);
/* Call it once the volumes can be listed, or will never be. The names stay counted until the next count. */
void quota_release(struct quota_hold *hold);

#define AUTO_QUOTA_HOLD __attribute__((cleanup(quota_release)))

/* Whether the volume is counted apart from whatever has its name in the store. */
static inline bool quota_is_ephemeral(const struct volume *volume)
{
	return volume->ephemeral && volume->state.ownership == OWNERSHIP_UNCLAIMED;
}

/* Fails with -EDQUOT if its tenant lets no volume or series have this many snapshots. It never waits. */
int quota_check_snapshots(const struct node *node, const char *name, uint64_t count, struct err *err);

/* Stops counting a volume that the store never had, and that is being dropped. It never waits. */
void quota_forget(const struct volume *volume);
