/* The committer's steps that upload a volume and write its head. They may wait, and may return STEP_AGAIN. */
#pragma once

#include "blkd/volume/volume.h"

/*
 * Commits the volume's present data and snapshot changes. It also releases the volume if nothing here uses
 * it.
 */
int commit_volume(struct volume *volume, struct err *err);
/* Replaces the head by a tombstone, and drops the volume. */
int commit_removal(struct volume *volume, struct err *err);
/* Only uploads, to free room in the log. It changes no head. */
int commit_data(struct volume *volume, struct err *err);
