/* The two kinds of head write that an owner makes. They are the committer's steps, and wait. */
#pragma once

#include "blkd/volume/volume.h"

/* Publishes the volume's state as of now, with its edits. Releases it too if nothing here needs it. */
int commit_volume(struct volume *volume, struct err *err);
int commit_removal(struct volume *volume, struct err *err);
/* Only uploads, to free the log; no head changes. */
int commit_data(struct volume *volume, struct err *err);
