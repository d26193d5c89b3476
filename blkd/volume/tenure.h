/* How a volume becomes this node's, and stops being so. But for tenure_fence these are the committer's steps.
 */
#pragma once

#include "blkd/volume/volume.h"

/* What a step returns when it found the head changed, and dealt with that: look at the volume again. */
enum {
	TENURE_CHANGED = 1
};

int tenure_claim(struct volume *volume, struct err *err);
int tenure_acquire(struct volume *volume, struct err *err);
/* Reads the head of an owned volume. Returns 0 if it is still ours. */
int tenure_refresh(struct volume *volume, struct err *err);
/* Makes sure that a commit from before a restart can no longer land. */
int tenure_dispel_doubt(struct volume *volume, struct err *err);
/* Replaces the volume's head by this one, and never gives up on learning the outcome. */
int tenure_swap(struct volume *volume, struct head *head, struct err *err);

/* Turns it into a local volume with a generated name. The log must have room for a note. */
void tenure_fence(struct volume *volume, const char *reason);
/* -ESTALE, with the sentence for a volume that has been fenced. */
int tenure_fenced_error(const struct volume *volume, struct err *err);
