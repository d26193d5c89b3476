/*
 * A machine with no KVM: blkvm's own HTTP server and exchanges in one child of the test, and the agent's code
 * in another, behind a socket that answers as the vsock does. Commands and copies thus act on the host.
 */
#pragma once

#include "tests/vmm-shim/sandbox.h"

/* `answer` serves one connection, in a process of its own. It is NULL for a guest with no agent. */
struct sandbox bare_machine_start(void (*answer)(int fd));
/* Fails the test if the server has died. */
void bare_machine_stop(void);
/* Stands for an agent of version 0, in a snapshot that an earlier release took. */
void old_agent_answer(int fd);
