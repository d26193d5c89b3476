/*
 * Gives up, for good, all that a running machine does not need: root, capabilities, and every system
 * call that names a file, an address or another process. A forbidden call ends the process with a message.
 */
#pragma once

#include <sys/types.h>

#include "base/err.h"

struct identity {
	uid_t uid;
	gid_t gid;
};

/* A name, UID or UID:GID. NULL is nobody for root, and no change for anyone else. */
int identity_find(const char *user, struct identity *out, struct err *err);
/* Call it while there is only one thread. */
int confine(const struct identity *identity, struct err *err);
