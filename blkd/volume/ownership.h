/* How a volume becomes this node's, and stops being so. The first group are the committer's steps. */
#pragma once

#include "blkd/volume/volume.h"

/* What a step returns when it found the head changed, and dealt with that: look at the volume again. */
enum {
	STEP_AGAIN = 1
};

/* Waits until the node may write to the store. Each step begins with it. */
int ownership_wait_to_write(struct volume *volume, struct err *err);
int ownership_claim(struct volume *volume, struct err *err);
int ownership_acquire(struct volume *volume, struct err *err);
/* Reads the head of an owned volume. Returns 0 if it is still ours. */
int ownership_refresh(struct volume *volume, struct err *err);
/* Makes sure that no commit which was sent earlier, also before a restart, can land any more. */
int ownership_resolve_doubt(struct volume *volume, struct err *err);
/* Sends the open commit, and never gives up on a store that is only away. */
int ownership_commit(struct volume *volume, struct head *head, struct err *err);

/* confirm.c's steps, which run while the committer waits in ownership_wait_to_write. */
int ownership_confirm_by_reading(struct volume *volume, struct err *err);
int ownership_confirm_by_writing(struct volume *volume, struct err *err);

/* Waits for room in the log, and fences an orphan unless that has been done. */
void ownership_abandon(struct volume *volume);
/* Turns it into a local volume with a generated name. The log must have room for a note. */
void ownership_fence(struct volume *volume, const char *reason);
/* -ESTALE, with the sentence for a volume that has been fenced. */
int ownership_fenced_error(const struct volume *volume, struct err *err);
