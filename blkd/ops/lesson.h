/*
 * In a lesson, a fork adds what its guest read at start-up to the hot set of the REF that it was forked from,
 * so that later forks start faster on any node. Lessons run in the background, and one that fails costs only
 * speed. Everything here belongs to the owner thread.
 */
#pragma once

#include "blkd/volume/volume.h"

/*
 * Starts a lesson, if the volume is an attached fork that has read enough since its last one. Does not wait.
 */
void lesson_start(struct volume *fork);
/* The same, once the guest has read nothing for some seconds, which usually means that it has started. */
void lesson_start_if_quiet(struct volume *fork);
/* Waits a few seconds at most for the fork's lesson to end, so that the next fork already gains from it. */
void lesson_wait(const struct volume *fork);

/*
 * A lesson owns its parent for a moment, which a node must not do as it leaves. So this waits a few seconds
 * for the running lessons, cancels those that are left, and lets none start until lessons_resume.
 */
void lessons_pause(struct node *node);
void lessons_resume(struct node *node);
