/*
 * How blkctl ends. Ctrl-C and --timeout end it from a signal handler; the daemon sees the connection close
 * and cancels the command. Whichever way it ends, its helper programs are killed and its scratch is removed.
 */
#pragma once

#include <sys/types.h>

#include "base/util.h"

void teardown_install(uint64_t timeout_ns);
/* From now on the first Ctrl-C only sets teardown_is_pending, so that the caller can cancel a job first. */
void teardown_defer_signal(void);
bool teardown_is_pending(void);

/* Takes over the path of a file or folder to remove. */
void teardown_add_path(char *path);
/* Notes a child to kill, or forgets one that has been waited for. */
void teardown_add_child(pid_t child);
void teardown_forget_child(pid_t child);

/* Cleans up. After a deferred Ctrl-C it does not return. */
void teardown_finish(void);
