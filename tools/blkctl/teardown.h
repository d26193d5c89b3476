/*
 * Cleans up however blkctl ends: kills its child processes and removes its temporary files. Ctrl-C and
 * --timeout end blkctl from a signal handler; the daemon then sees the connection close, and cancels the
 * command. A closed pipe or terminal does the same.
 */
#pragma once

#include <sys/types.h>

#include "base/util.h"

/* Installs the signal handlers. timeout_ns is the value of --timeout, or 0. */
void teardown_install(uint64_t timeout_ns);
/* After this, the first Ctrl-C only makes teardown_is_pending true, so that the caller can cancel a job. */
void teardown_defer_signal(void);
bool teardown_is_pending(void);

/* Registers a file or folder to remove. The path must stay allocated until the process ends. */
void teardown_add_path(char *path);
/* Registers a child to kill. Forget it once it has been waited for, as its id may then be reused. */
void teardown_add_child(pid_t child);
void teardown_forget_child(pid_t child);

/* Cleans up. If a Ctrl-C was deferred, the process then dies of that signal. */
void teardown_finish(void);
