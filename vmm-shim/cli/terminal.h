/* The local terminal of `blkvm exec --tty`. A process has one, so its state is not passed around. */
#pragma once

#include "vmm-shim/guest.h"

/* The size of the first standard stream that is a terminal, or else WINDOW_DEFAULT. */
struct window local_terminal_window(void);
/*
 * If stdin is a terminal, starts a child that restores its settings should this process be killed. Call it
 * while the process has one thread.
 */
int local_terminal_guard(struct err *err);
/* Passes every key through. It does nothing without local_terminal_guard, or in a background job. */
void local_terminal_take(void);
/* Undoes local_terminal_take. A signal handler may call this and the next. */
void local_terminal_restore(void);
/* Restores the settings for good, and ends the child. */
void local_terminal_release(void);
