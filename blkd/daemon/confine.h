/*
 * Confines the daemon with seccomp: it can gain no privileges, and every thread is limited to a list of
 * system calls. Any other call fails with ENOSYS and is logged once.
 */
#pragma once

#include "base/err.h"

/*
 * Installs the filter. Open the cache device first, as no io_uring can be created or changed afterwards.
 * Child processes inherit the filter, so may_run_programs also allows the calls that ordinary programs make.
 */
int confine_process(bool may_run_programs, struct err *err);
/* Whether the daemon itself has made a call that is not on the list, which is a bug in the list. */
bool confine_has_refused(void);
