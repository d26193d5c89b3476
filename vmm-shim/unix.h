/* Unix stream sockets by path. No call blocks, and every descriptor that they return is non-blocking. */
#pragma once

#include "base/err.h"

enum {
	UNIX_PATH_BYTES = 108
};

/* Connects. Returns the descriptor or a negative errno. */
int unix_dial(const char *path);
/*
 * Returns a listening socket that only our user can connect to. It replaces a stale socket, but no other
 * file.
 */
int unix_listen(const char *path, struct err *err);
/* Removes the socket at `path` if nobody listens on it. */
void unix_remove_stale(const char *path);
/* Copies `path`, unless it is empty or too long for a socket. */
int unix_set_path(char out[UNIX_PATH_BYTES], const char *path, struct err *err);
