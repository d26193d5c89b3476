/*
 * Lets connections survive a restart of the daemon, for front ends that never reconnect. A descriptor store
 * is another process, such as systemd, that keeps descriptors open and passes them to the next daemon. It is
 * given one descriptor for each connection; saved_connection.h explains how that is enough.
 *
 * There is one descriptor store for the whole process. With one set, all servers must have the same home
 * loop.
 */
#pragma once

#include "base/util.h"

/* Any thread may make these calls. Neither may block, and add does not take ownership of fd. */
struct vhost_fd_store {
	void (*add)(const char *name, int fd);
	void (*remove)(const char *name);
};

/* Call it before any server starts. */
void vhost_fd_store_set(const struct vhost_fd_store *fd_store);
/*
 * Takes ownership of a descriptor that the previous daemon stored. The server with the same name and path
 * resumes the connection when it starts. Returns whether the front end is still connected.
 */
bool vhost_fd_store_inherit(int fd);
/* Hangs up on the inherited connections that no server has resumed. */
void vhost_fd_store_drop_unclaimed(void);
