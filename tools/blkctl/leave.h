/*
 * How blkctl ends. Ctrl-C and --timeout end it from a signal handler; the daemon sees the connection close
 * and cancels the command. Whichever way it ends, its helper programs are killed and its scratch is removed.
 */
#pragma once

#include <sys/types.h>

#include "base/util.h"

void leave_prepare(uint64_t timeout_ns);
/* From now on the first Ctrl-C only sets leave_is_asked, so that the caller can cancel a job first. */
void leave_defer(void);
bool leave_is_asked(void);

/* Takes over the path of a file or folder to remove. */
void leave_remove(char *path);
/* Notes a child to kill, or forgets one that has been waited for. */
void leave_kill(pid_t child);
void leave_spare(pid_t child);

/* Cleans up. After a deferred Ctrl-C it does not return. */
void leave_finish(void);
