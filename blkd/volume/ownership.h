/*
 * How a volume becomes this node's, and how it stops being so. The calls with an err may wait for the store.
 */
#pragma once

#include "blkd/volume/volume.h"

/* What a step returns if the volume's state has changed, so that the committer has to choose a step again. */
enum {
	STEP_AGAIN = 1
};

/*
 * Waits until the node may write to the store. Each step of the committer that writes a head begins with it.
 */
int ownership_wait_to_write(struct volume *volume, struct err *err);
/* Writes the first head of a new volume. If the name is taken, the volume is dropped or fenced. */
int ownership_claim(struct volume *volume, struct err *err);
/* Writes this node as the owner into an existing head. If another node was faster, the volume is dropped. */
int ownership_acquire(struct volume *volume, struct err *err);
/* Reads the head of an owned volume. Returns 0 if it is still ours. */
int ownership_refresh(struct volume *volume, struct err *err);
/* Makes sure that no commit that was sent earlier, even before a restart, can land any more. */
int ownership_resolve_doubt(struct volume *volume, struct err *err);
/*
 * Sends the open commit. It does not give up on a store that is only away, and returns with a log
 * reservation.
 */
int ownership_commit(struct volume *volume, struct head *head, struct err *err);

/* confirm.c's steps, which run while the committer waits in ownership_wait_to_write. */
int ownership_confirm_by_reading(struct volume *volume, struct err *err);
int ownership_confirm_by_writing(struct volume *volume, struct err *err);

/* Fences an orphan unless that has been done. It may wait for room in the log. */
void ownership_abandon(struct volume *volume);
/* Turns the volume into a read-only local one with a generated name. The fiber needs a log reservation. */
void ownership_fence(struct volume *volume, const char *reason);
/* Returns -ESTALE, with the sentence for a volume that has been fenced. */
int ownership_fenced_error(const struct volume *volume, struct err *err);
