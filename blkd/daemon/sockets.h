/* The API's listening sockets. They are opened early, so that clients queue while the node recovers. */
#pragma once

#include "base/err.h"

/*
 * Returns a listening unix socket that only this user can open. It replaces a socket that nobody listens on,
 * but no other file.
 */
int listen_on_path(const char *path, struct err *err);
/* Returns a listening socket for HOST:PORT, [IPV6]:PORT or :PORT. Without TLS it must be loopback. */
int listen_on_tcp(const char *address, bool has_tls, struct err *err);

/*
 * These test an address without taking it, and fail if it is in use or not allowed. listen_try_path returns 1
 * if the path is a socket that nobody listens on.
 */
int listen_try_path(const char *path, struct err *err);
int listen_try_tcp(const char *address, bool has_tls, struct err *err);
