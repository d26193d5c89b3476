/*
 * Lets connections outlive the process, for front ends that never reconnect. A keeper is something outside
 * that holds descriptors and gives them to our successor. It gets one for each connection.
 *
 * These calls are for the whole process, whose servers must then all run on one thread.
 */
#pragma once

#include "base/util.h"

/* Neither call may block. fd stays ours. */
struct vhost_fd_store {
	void (*add)(const char *name, int fd);
	void (*remove)(const char *name);
};

/* Call it before any server starts. */
void vhost_fd_store_set(const struct vhost_fd_store *fd_store);
/*
 * Takes over what our predecessor had kept. The server with the same name and path resumes it as it starts.
 * Returns whether its front end is still connected.
 */
bool vhost_fd_store_inherit(int fd);
/* Hangs up on the inherited connections that no server has resumed. */
void vhost_fd_store_drop_unclaimed(void);
