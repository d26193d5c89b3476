/* Runs a test in a child process, because the host's seccomp filter may kill a process that tries it. */
#pragma once

#include "base/err.h"

#define TRIAL_KILLED (-EOWNERDEAD)

/* Returns the result and the error of attempt, or TRIAL_KILLED if a signal killed the child. It blocks. */
int trial_run(int (*attempt)(struct err *err), struct err *err);
