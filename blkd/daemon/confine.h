/*
 * No new privileges, and an allow-list of system calls for every thread. Any other call fails with ENOSYS
 * and is logged once. Install it after the cache device is open: no io_uring can be made or changed later.
 */
#pragma once

#include "base/err.h"

/* Programs that it may run inherit the filter, so that also allows what ordinary programs call. */
int confine_process(bool may_run_programs, struct err *err);
/* Whether the daemon itself has made a call that is not on the list, which is a bug in the list. */
bool confine_has_refused(void);
