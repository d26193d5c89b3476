/*
 * Confines the monitor before its guest runs, in case the guest takes it over. The process permanently gives
 * up root, its capabilities, and every system call that names a file, an address or another process. A
 * forbidden call ends the process with a message.
 */
#pragma once

#include <sys/types.h>

#include "base/err.h"

struct identity {
	uid_t uid;
	gid_t gid;
};

/* Parses a name, UID or UID:GID. NULL chooses `nobody` if we are root, and otherwise the current user. */
int identity_find(const char *user, struct identity *out, struct err *err);
/* Call it while the process has only one thread. */
int confine(const struct identity *identity, struct err *err);
