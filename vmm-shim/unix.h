/* Unix stream sockets by path, which are all non-blocking, and passing descriptors to other processes. */
#pragma once

#include <sys/types.h>

#include "base/err.h"

enum {
	UNIX_PATH_BYTES = 108,
	UNIX_FDS_MAX = 32, /* in one message */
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
/* The same for a socket whose listener is being killed. It blocks for up to a second until that has gone. */
void unix_remove_dying(const char *path);
/* Copies `path`, unless it is empty or too long for a socket. */
int unix_set_path(char out[UNIX_PATH_BYTES], const char *path, struct err *err);

/* Sends one message with copies of the descriptors. `flags` are MSG_*. Returns 0 or a negative errno. */
int unix_send(int socket_fd, const void *data, size_t len, const int *fds, size_t fd_count, int flags);
/*
 * Receives one message of a SOCK_SEQPACKET socket, and fills `fds` with its descriptors and then with -1.
 * Returns the message's whole length, which may be more than `len`, or a negative errno.
 */
ssize_t unix_receive(int socket_fd, void *out, size_t len, int *fds, size_t fd_count, int flags);
/* For a child after a fork: closes every descriptor but these and the standard streams. */
void close_all_but(const int *kept_fds, size_t count);
