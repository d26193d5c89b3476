/*
 * Tells a restored guest's agent the time, and gives it entropy and its new addresses. Until that is done,
 * all other calls to the agent wait, so that no command runs with what the other forks have too.
 */
#pragma once

#include "vmm-shim/vm/machine.h"

/* Waits, as a fiber, for one attempt. It is -ECONNREFUSED if no agent listens; then the calls go on waiting.
 */
int wake_guest(struct machine *machine, const struct vm_spec *spec, struct err *err);
