/* Automatic snapshots, and their retention. */
#pragma once

#include "blkd/volume/volume.h"

/* Waits. Takes one, and removes the oldest beyond the volume's snapshot_keep. */
int automatic_take(struct volume *volume, struct err *err);
