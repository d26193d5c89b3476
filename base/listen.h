/* Listening unix sockets. In these calls, `option` is the flag that chose the path, for messages. */
#pragma once

#include <sys/types.h>

#include "base/err.h"

/*
 * Returns a non-blocking, listening socket that only this user can open. It replaces a socket that nobody
 * listens on, but no other file.
 */
int listen_on_path(const char *path, const char *option, struct err *err);
/*
 * Tests a path without taking it, and fails if it is in use. Returns 1 for a socket that nobody listens on.
 */
int listen_try_path(const char *path, const char *option, struct err *err);
/* Sets a socket's mode, and its group unless that is -1. It follows no link in the socket's place. */
int listen_set_access(const char *path, mode_t mode, gid_t group, struct err *err);
/* Reads a socket's permissions, which are in octal and not 0. */
int listen_parse_mode(const char *text, mode_t *mode, struct err *err);
