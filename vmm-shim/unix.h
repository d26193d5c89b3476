/* Unix stream sockets by path. No call blocks, and each descriptor that they return is non-blocking. */
#pragma once

#include "base/err.h"

enum {
	UNIX_PATH_BYTES = 108
};

/* Returns the descriptor or a negative errno. */
int unix_dial(const char *path);
/* Likewise. Only its owner may connect. Replaces a stale socket, but nothing else. */
int unix_listen(const char *path, struct err *err);
/* Removes a socket on which nobody listens. */
void unix_remove_stale(const char *path);
/* Refuses a path that no socket can have. */
int unix_set_path(char out[UNIX_PATH_BYTES], const char *path, struct err *err);
