/*
 * Finds a volume by its name, and makes it this node's for as long as a command needs it. The calls that take
 * a node or a volume, and an err, may wait.
 */
#pragma once

#include "blkd/volume/change.h"

/* These return -ENOENT with a sentence. */
int no_such_node(const char *who, struct err *err);
int no_such_ref(const struct ref_name *ref, struct err *err);
int no_such_volume(const char *name, struct err *err);

struct owner_text {
	char text[NAME_SIZE + 64];
};

/*
 * Names the owner in a message. An owner with this node's name, such as this host before it was rebuilt, gets
 * its id too.
 */
struct owner_text owner_text(const struct node *node, const char *owner, uint64_t owner_id);
/* Returns -EBUSY, with a sentence that says which node has the head and what to do. */
int refuse_foreign_head(const struct node *node, const char *name, const struct head *head, struct err *err);
/* Like head_get, but returns -ENOENT for a tombstone. */
int head_get_live(struct node *node, const char *name, struct head *out, struct etag *etag, struct err *err);

/*
 * Another node owns a volume that is not attached only while it changes it, for example to take a snapshot or
 * to save a hot set. This waits up to two seconds for that to end, and returns whether the volume is free.
 */
bool head_outlast_brief_owner(struct node *node, const char *name);

/* Waits while the volume is in transit. *out is NULL if the node does not hold such a volume. */
int volume_lookup(struct node *node, const char *name, struct volume **out, struct err *err);

/* How `attach` takes a volume, and what it found. */
struct takeover {
	bool force, has_if_epoch;
	uint64_t if_epoch;
	uint64_t if_owner_id; /* or 0 */
	char fenced_node[NAME_SIZE];
};

/* Makes the volume this node's, and keeps it so until volume_done. takeover may be NULL. */
int volume_use(struct node *node, const char *name, struct takeover *takeover, struct volume **out,
	       struct err *err);
/* The same, but it refuses a sandbox snapshot. */
int volume_use_disk(struct node *node, const char *name, struct takeover *takeover, struct volume **out,
		    struct err *err);
/* The same, but it fails with -EBUSY unless the store still has this head and the node does not hold it. */
int volume_use_unchanged(struct node *node, const char *name, const struct head *head, struct volume **out,
			 struct err *err);
/* Whether a handover has left this head for a standby attachment of that kind on this node. */
bool head_is_left_for(const struct node *node, const struct head *head, enum standby standby);

/* A standby attachment that is about to claim its volume. */
struct claimant {
	enum standby standby;
	/*
	 * Is asked just before the claim is sent. A claim may wait long for the store, and its guest may stop
	 * meanwhile; it must then not take an offer that was made for a later guest.
	 */
	bool (*still_wants)(void *arg, const struct head *head);
	void *arg;
};

/*
 * Makes one try at taking a volume whose head is left for the claimant. If the head is not, changes meanwhile
 * or is no longer wanted, it returns 0 and leaves *out NULL. Otherwise the caller ends with volume_done.
 */
int volume_claim(struct node *node, const char *name, const struct claimant *claimant, struct volume **out,
		 struct err *err);
void volume_done(struct volume *volume);
/* Reserves room in the log, and checks that the volume can still be changed. */
int volume_ready(struct volume *volume, struct err *err);
/*
 * Like volume_done, for a command that changed the volume. If rc is 0, it waits until the change is synced to
 * the log, and for a committed volume that is not attached, until the store has it.
 */
int volume_conclude(struct volume *volume, int rc, struct err *err);
