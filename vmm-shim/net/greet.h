/* The first exchange with a new passt. It blocks. */
#pragma once

#include <sys/types.h>

#include "base/err.h"

/*
 * Tells passt the guest's addresses, and waits for its answer, which shows that it works and which process it
 * is. The socket is non-blocking afterwards.
 */
int greet_passt(int fd, pid_t *pid, struct err *err);
