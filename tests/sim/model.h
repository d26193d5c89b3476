/*
 * What a user knows of one volume. Only one actor commands it, but anything may happen to the hosts
 * meanwhile. After a command whose outcome is unknown, the actor attaches the volume and reads it.
 */
#pragma once

#include "tests/sim/command.h"
#include "tests/sim/guest.h"

struct snapshot_model {
	struct ref_name ref;
	struct track track; /* has one image, once the snapshot has been read */
	bool is_seen, is_durable;
	bool is_gone; /* it was removed or lost, or may have been */
};

/* A host that the volume was taken from, and that may not know it yet. */
struct former_owner {
	bool is_stale, is_attached;
	uint64_t life;
	struct track track;
};

struct model {
	struct ref_name ref;
	struct track track;
	bool is_seen;	   /* false while a fork may be any of several images */
	struct host *home; /* the host that owns it, or may; NULL if none does */
	uint64_t home_life;
	bool is_attached, has_head, is_ephemeral, is_store_durable;
	bool is_unsure; /* the last command's outcome is unknown */
	bool is_taking; /* a takeover is under way, so only what was stored counts */
	bool is_gone;
	bool is_pinned[HOSTS]; /* it may be pinned there, so a fork may get an older image */
	/* The index of the oldest image that a cache pin may have. */
	size_t oldest_pinned;
	struct former_owner former_owners[HOSTS];
	VEC(struct snapshot_model *) snapshots;
};

struct host *any_host(void);
/* Returns rc, after making sure that it is 0, CRASHED, REFUSED, a timeout, or the one allowed failure. */
int expect(int rc, int allowed, const struct command *command);

/*
 * Gives a command to the volume's home, choosing one if it has none. Returns false if the outcome is unknown.
 */
bool model_do(struct model *model, struct command *command);
/*
 * After faults or an unknown outcome, attaches the volume and checks its data. Then its state is known, or it
 * is gone.
 */
void model_catch_up(struct model *model);
/*
 * If the host has lost the volume, checks that it is fenced and removes its fenced copy. Returns false if
 * that could not be finished.
 */
bool model_clear_former_owner(struct model *model, struct host *host);
/* Starts a takeover by this host, which model_catch_up finishes. */
void model_take(struct model *model, struct host *host);
/* Demands that the volume's data, as found, meets the guarantee. The track then goes on from there. */
void model_check(struct model *model, enum guarantee guarantee, const struct image *found);
/* Demands that the store has an image which meets the guarantee. */
void model_check_stored(const struct model *model, enum guarantee guarantee);
/* Checks and records a node's report that the store has the image with this index, and so many snapshots. */
void model_stored(struct model *model, size_t index, size_t snapshots);
/* Likewise for one snapshot. */
void snapshot_model_stored(struct snapshot_model *snapshot);
/* Stops checking the volume and its snapshots. */
void model_forget(struct model *model);
void snapshot_model_check(struct snapshot_model *snapshot, const struct image *found);
