/*
 * Confines the monitor or a device process before its guest runs, in case the guest takes it over. The
 * process permanently gives up root, its capabilities, and every system call that names a file, an address or
 * another process. A forbidden call ends the process with a message.
 */
#pragma once

#include <sys/types.h>

#include "base/err.h"

struct identity {
	uid_t uid;
	gid_t gid;
};

/* Each has a seccomp filter of its own. */
enum confine_role {
	CONFINE_MONITOR,
	CONFINE_VSOCK,
	CONFINE_NIC,
};

/* Parses a name, UID or UID:GID. NULL chooses `nobody` if we are root, and otherwise the current user. */
int identity_find(const char *user, struct identity *out, struct err *err);
/* Call it while the process has only one thread. */
int confine(const struct identity *identity, enum confine_role role, struct err *err);
