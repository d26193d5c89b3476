/*
 * Wakes a restored guest: gives its agent the time, fresh entropy and its new addresses. Other connections to
 * the agent wait until that is done, so that no command runs with state that the other forks share.
 */
#pragma once

#include "vmm-shim/vm/machine.h"

/*
 * Makes one attempt, in a fiber on the loop, and waits for the agent. Returns -ECONNREFUSED if no agent
 * listens, and the other connections then keep waiting.
 */
int wake_guest(struct machine *machine, const struct vm_spec *spec, struct err *err);
