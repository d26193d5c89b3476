/* Chooses and takes the next step of a volume's committer, from the volume's state and its wanted work. */
#pragma once

#include "blkd/volume/ownership.h"

/*
 * `due` says that it is time for a commit. Returns STEP_AGAIN if there may be a further step, 0 if all is
 * done, or why the step failed. May wait for the store and the log.
 */
int commit_step(struct volume *volume, bool due, struct err *err);
