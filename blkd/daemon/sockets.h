/*
 * The API's TCP socket, and the folders of unix sockets. Like the control socket, the TCP socket is opened
 * early, so that clients queue while the node recovers.
 */
#pragma once

#include "base/err.h"

/* Returns a listening socket for HOST:PORT, [IPV6]:PORT or :PORT. Without TLS it must be loopback. */
int listen_on_tcp(const char *address, bool has_tls, struct err *err);
/* Tests an address without taking it, and fails if it is in use or not allowed. */
int listen_try_tcp(const char *address, bool has_tls, struct err *err);
/*
 * Makes a folder for sockets, with its missing parents. Whatever the umask, other users can traverse those,
 * so that each socket's own mode says who can connect.
 */
int socket_folder_make(const char *path, struct err *err);
