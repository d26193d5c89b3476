/*
 * What a user knows of one volume. Only one actor commands it, but anything may happen to the hosts
 * meanwhile. After a command whose outcome is unknown the actor attaches the volume and looks.
 */
#pragma once

#include "tests/sim/command.h"
#include "tests/sim/guest.h"

struct snapshot_model {
	struct ref_name ref;
	struct track track; /* one image, once it has been seen */
	bool is_seen, is_durable;
	bool is_gone; /* or may be */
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
	struct host *home; /* which owns it, or may; NULL if none does */
	uint64_t home_life;
	bool is_attached, has_head, is_ephemeral, is_store_durable;
	bool is_unsure; /* of the last command's outcome */
	bool is_taking; /* by force, so only what was stored counts */
	bool is_gone;
	bool is_pinned[HOSTS]; /* or may be, so a fork there may be of the image that was pinned */
	size_t oldest_pinned;
	struct former_owner former_owners[HOSTS];
	VEC(struct snapshot_model *) snapshots;
};

struct host *any_host(void);
/* Returns rc, after making sure that it is 0, CRASHED, REFUSED, a timeout, or the one allowed failure. */
int expect(int rc, int allowed, const struct command *command);

/* Gives a command to the volume's home, choosing one if it has none. False if the outcome is unknown. */
bool model_do(struct model *model, struct command *command);
/* Deals with whatever has happened, checking the data. Afterwards its state is known, or it is gone. */
void model_catch_up(struct model *model);
/* Makes sure that a host which lost the volume is fenced, and clears away what it kept. */
bool model_clear_former_owner(struct model *model, struct host *host);
/* Starts to move it by force; model_catch_up finishes. */
void model_take(struct model *model, struct host *host);
void model_check(struct model *model, enum guarantee guarantee, const struct image *found);
/* Demands that the store has an image from that floor on. */
void model_check_stored(const struct model *model, enum guarantee guarantee);
/* A node has reported that the store has the image with this index, and the first so many snapshots. */
void model_stored(struct model *model, size_t index, size_t snapshots);
/* Likewise for one snapshot. */
void snapshot_model_stored(struct snapshot_model *snapshot);
void model_forget(struct model *model);
void snapshot_model_check(struct snapshot_model *snapshot, const struct image *found);
