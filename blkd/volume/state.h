/*
 * The state machine of a volume on this node. A state has three parts: who owns the volume, where it is in
 * its life, and what is known of its latest commit. state.c has the table of every legal transition, and
 * docs/architecture.md has a diagram. The functions here are pure; volume_move applies them to a volume.
 */
#pragma once

#include <stdbool.h>

/* The catalogue stores these values, so their order is fixed. */
enum ownership {
	OWNERSHIP_UNCLAIMED, /* a new volume that the store has not heard of */
	OWNERSHIP_CLAIMING,  /* the node is writing the first head for that volume's name */
	OWNERSHIP_ACQUIRING, /* the node is writing itself as the owner into an existing head */
	OWNERSHIP_OWNED,     /* the head names this node, as far as the node knows */
	OWNERSHIP_FENCED,    /* the node has lost the volume, and keeps a read-only copy under a new name */
	OWNERSHIP_IMPORT,    /* it collects imported data, and has no name and no catalogue record yet */
	OWNERSHIPS
};

enum life {
	LIFE_LIVE,
	LIFE_CREATING,	/* the command that made it has not succeeded yet, so other commands do not see it */
	LIFE_DETACHING, /* it was detached, and its last commit is due at once */
	LIFE_REMOVING,	/* its data is dropped, and its head has yet to become a tombstone */
	LIFE_GONE,	/* the node has forgotten it, and only references keep the struct allocated */
	LIVES
};

/*
 * A release is a commit that gives up ownership, or writes a tombstone. A commit is in doubt if its request
 * failed or the daemon restarted: it may have landed, or may land yet. Rewriting the head ends the doubt,
 * because the older request's condition can then never hold.
 */
enum commit_state {
	COMMIT_NONE,
	COMMIT_SENT,
	COMMIT_RELEASE_SENT,
	COMMIT_IN_DOUBT,
	COMMIT_RELEASE_IN_DOUBT,
	COMMIT_TWIN_IN_DOUBT, /* this node has sent none, but a twin of it may have; see membership.h */
	COMMIT_STATES
};

struct volume_state {
	enum ownership ownership;
	enum life life;
	enum commit_state commit;
};

enum volume_move {
	MOVE_CLAIM,	   /* its first commit is due, so it needs a head */
	MOVE_NAME,	   /* an import has all of its data, and takes its name */
	MOVE_OWN,	   /* the store has accepted this node as the owner */
	MOVE_FENCE,	   /* the node has found that it may never commit the volume again */
	MOVE_REPORT,	   /* the command that made it has succeeded */
	MOVE_DETACH,	   /* its attachment is closed */
	MOVE_REATTACH,	   /* it is attached again before that detach has finished */
	MOVE_REMOVE,	   /* a command removes it */
	MOVE_DROP,	   /* the node forgets it */
	MOVE_SEND,	   /* a commit goes to the store */
	MOVE_SEND_RELEASE, /* a release goes to the store */
	MOVE_LAND,	   /* the store has accepted that commit or release */
	MOVE_REFUSE,	   /* the store has refused its only attempt, because the head has changed */
	MOVE_DOUBT,	   /* a write of the head has an unknown outcome */
	MOVE_REWRITE,	   /* the head was rewritten unchanged, so no earlier write can land */
	VOLUME_MOVES
};

/* Applies the move to the state. Returns false, and changes nothing, if the table has no such transition. */
bool volume_state_apply(struct volume_state *state, enum volume_move move);

/* Whether this node has sent a commit whose outcome it does not know. */
static inline bool commit_is_open(enum commit_state commit)
{
	return commit != COMMIT_NONE && commit != COMMIT_TWIN_IN_DOUBT;
}

static inline bool commit_releases(enum commit_state commit)
{
	return commit == COMMIT_RELEASE_SENT || commit == COMMIT_RELEASE_IN_DOUBT;
}

static inline bool commit_is_in_doubt(enum commit_state commit)
{
	return commit == COMMIT_IN_DOUBT || commit == COMMIT_RELEASE_IN_DOUBT ||
	       commit == COMMIT_TWIN_IN_DOUBT;
}
