/* Runs nbdkit with our plugin, as a child that dies with blkctl. */
#pragma once

#include <sys/types.h>

#include "base/err.h"

/* A zeroed struct is one that is not running. */
struct nbdkit {
	pid_t pid;
	const char *path; /* of the socket, once it has been made */
};

/* Fails if nbdkit or the plugin is missing, or if the one cannot load the other. */
int nbdkit_check_installed(struct err *err);
/* Makes the socket, and returns once it is being served. parameters are the plugin's, and end with NULL. */
int nbdkit_start(struct nbdkit *nbdkit, const char *path, const char *const *parameters, struct err *err);
/* Fails if it has ended. */
int nbdkit_check_running(struct nbdkit *nbdkit, struct err *err);
/* Removes the socket and hangs up on the clients. Call it after a failed start too. */
void nbdkit_stop(struct nbdkit *nbdkit);
